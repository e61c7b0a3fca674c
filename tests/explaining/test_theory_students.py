"""The theories that train, on data whose useful features are known."""

import copy

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from torch import nn

import epsball
from epsball.studies.theories import students

CODES = torch.tensor(hadamard(16)[1:4], dtype=torch.float32)
NORMALISED = {"mean": 0.5, "std": 0.02}


def faint(n, seed):
    """Three classes, each a faint pattern under noise."""
    y = torch.arange(n) % 3
    noise = torch.randn(n, 16, generator=torch.Generator().manual_seed(seed))
    return (0.5 + 0.02 * (noise + CODES[y])).view(n, 1, 4, 4), y


def teacher():
    """Its three features are the patterns. It takes normalised images."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3, bias=False), nn.Linear(3, 3, bias=False))
    model.load_state_dict({"1.weight": CODES / 4, "2.weight": torch.eye(3)})
    return model


@pytest.fixture
def recipe(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text("epochs = 5\nlr = 0.05\nbatch_size = 64\nvalidation = 30\nvalidation_steps = 1")
    return path


def explain(model, theory, **settings):
    usual = {"train_data": faint(400, 1), "norm": "L2", "eps": 0.3, "attacks": "fgsm"}
    return epsball.explain(model, faint(150, 0), theory=theory, device="cpu", **usual | settings)


def saved(path):
    with np.load(path) as archive:
        return torch.from_numpy(archive["images"]), torch.from_numpy(archive["labels"])


def test_relabelled_attacks_teach_the_real_task_and_the_labels_alone_do_not(recipe):
    model = teacher()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    found = explain(model, f"features:recipe={recipe},steps=3", **NORMALISED)
    table = found["features"].set_index("set")
    assert table.clean_accuracy[["random", "shifted"]].min() > 2 / 3  # Twice chance.
    assert table.clean_accuracy["random-control"] < 0.6
    assert table.clean_accuracy["shifted-control"] < 0.05
    assert table.agreement["shifted"] > 0.99 and table.agreement["shifted-control"] < 0.02
    assert table.robust_accuracy["random"] == 0
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(model.state_dict(), before)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert list(found.figures()) == ["features", "features_examples"]


def test_the_saved_sets_are_what_they_claim_and_can_be_read_back(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("epsball.studies.explain.Explanation.figures", lambda _: {})
    monkeypatch.setattr("epsball.training.history.write_plot", lambda *_: None)
    options = "epochs=1,sets=[shifted,robust],controls=false,save=true,steps=2,matching_steps=40"
    found = explain(
        teacher(), f"features:recipe={recipe},{options}", eps=0.05, out=tmp_path, **NORMALISED
    )
    assert any("Raise eps" in note for note in found.summary()["notes"])
    x, y = faint(400, 1)
    images, labels = saved(tmp_path / "shifted.npz")
    distances, sources = torch.cdist(images.flatten(1).double(), x.flatten(1).double()).min(1)
    assert distances.max() < 0.05 + 1e-6 and torch.equal(labels, (y[sources] + 1) % 3)

    images, labels = saved(tmp_path / "robust.npz")
    features = teacher()[:2].requires_grad_(False)
    change = features(images - x[sources]).norm(dim=1).mean()
    assert change < 0.1 * features(x[sources.roll(1)] - x[sources]).norm(dim=1).mean()
    assert torch.equal(labels, y[sources])
    unseen = torch.eye(16) - CODES.T @ CODES / 16
    assert ((images - x[sources.roll(1)]).flatten(1) @ unseen).norm(dim=1).median() < 1e-5

    settings = {"weights": tmp_path / "robust", "eps": 0, "attacks": "fgsm"}
    (code := tmp_path / "net.py").write_text(
        "from torch import nn\ndef build():\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(16, 3, False), nn.Linear(3, 3, False))"
    )
    assert epsball.evaluate(f"{code}:build", tmp_path / "robust.npz", **settings).n == 400


def test_a_student_starts_neither_from_the_teacher_nor_where_its_recipe_did(tmp_path, monkeypatch):
    calls = []

    def spy(recipe, model, data, overrides, **_):
        calls.append((model, overrides))
        raise epsball.EpsballError("seen")

    monkeypatch.setattr(students, "train", spy)
    (recipe := tmp_path / "own.toml").write_text(
        'model = "mlp"\nweights = "teacher.pt"\nepochs = 1'
    )
    for theory in ("features", f"features:recipe={recipe}"):
        with pytest.raises(epsball.EpsballError, match="seen"):
            explain(teacher(), theory)
    (blank, _), (named, overrides) = calls
    assert not any(
        (a == b).any() for a, b in zip(blank.parameters(), teacher().parameters(), strict=True)
    )
    assert named == "mlp" and overrides["weights"] is None and overrides["seed"] != 0


def test_weights_that_cannot_be_reset_are_not_passed_on():
    model = teacher()
    model.register_parameter("embedding", nn.Parameter(torch.ones(3)))
    with pytest.raises(epsball.EpsballError, match=r"cannot all be reset.*student=NAME"):
        explain(model, "features")


def test_training_for_robustness_gives_up_the_accuracy_of_weak_features(tmp_path):
    generator, y = torch.Generator().manual_seed(0), torch.arange(900) % 2
    features = 0.02 + 0.02 * torch.randn(900, 16, generator=generator)
    features[:, 0] = torch.where(torch.rand(900, generator=generator) < 0.8, 0.4, -0.4)
    data = (0.5 + features * (2 * y[:, None] - 1)).view(-1, 1, 4, 4), y
    (recipe := tmp_path / "recipe.toml").write_text(
        "mean = 0.5\nstd = 0.1\nepochs = 4\nlr = 0.3\nschedule = 'cosine'\nbatch_size = 50\n"
        "validation = 10\nvalidation_steps = 1\nselect = 'last'"
    )
    theory = f"trade-off:recipe={recipe},budgets=[0,0.06],draws=10,defenses=pgd-at:steps=2"
    settings = {"theory": theory, "eps": 0.06, "n": 300, "attacks": "fgsm", "device": "cpu"}
    found = epsball.explain("mlp:size=4,depth=0,classes=2", data, **settings)
    plain, robust = found["trade_off"].itertuples()
    ceiling = float((features[:300, 0] > 0).double().mean())
    assert plain.clean_accuracy > 0.98 and plain.robust_accuracy < 0.05
    assert robust.clean_accuracy == pytest.approx(ceiling, abs=0.02)
    assert robust.robust_accuracy == pytest.approx(ceiling, abs=0.02)
    assert list(found.figures()) == ["trade_off", "tsipras"]
