"""`epsball pictures`: what is drawn is what the model and the run say."""

import json

import numpy as np
import pytest
import torch

import epsball
from epsball.registry import Registry
from specimens import QUICK, evaluate, idle, labelled, linear, pictures

MODEL = linear(2)
X = 0.3 + 0.4 * pictures()
Y = MODEL(X).argmax(1)
MARGIN = MODEL(X).diff().abs()[:, 0].detach()
NORMAL = MODEL[1].weight.diff(dim=0)[0].detach()


@pytest.fixture(scope="module")
def gallery():
    return epsball.pictures(
        MODEL, (X, Y), eps="8/255", attacks="fgsm", examples=2, class_names=["cat", "$d_og$"]
    )


def test_the_grid_shows_the_breaks_magnified(gallery):
    result, index = gallery.result, gallery.index
    assert result.broken[index].all() and sorted(Y[index].tolist()) == [0, 1]
    clean, change, broken = gallery._grid().axes[::2]
    before, after = X[index[0]], result.adversarial[index[0]]
    assert change.get_ylabel() == "Change \N{MULTIPLICATION SIGN}15"
    for axes, image in ((clean, before), (change, 0.5 + 15 * (after - before)), (broken, after)):
        assert torch.allclose(torch.tensor(axes.images[0].get_array())[..., 0], image[0])
    chance, predicted = MODEL(after[None]).softmax(1)[0].max(0)
    assert broken.get_xlabel() == f"{gallery.class_names[predicted]}\n{chance:.0%}"


def test_the_budgets_and_the_surface_match_the_closed_form(gallery):
    radius = MARGIN[gallery.index] / NORMAL.abs().sum()
    assert [round(255 * eps) for eps in gallery.budgets.breaks] == [2, 4, 8, 16, 32]
    for eps, breaks in gallery.budgets.breaks.items():
        assert [seen is not None for seen in breaks] == (radius < eps).tolist()
    found, row = gallery.surface, gallery.index[0]
    slopes = [(1 - 2 * Y[row]) * NORMAL @ d.flatten() for d in (found.towards, found.across)]
    plane = slopes[0] * found.steps + slopes[1] * found.steps[:, None] - MARGIN[row]
    assert torch.allclose(found.loss, plane, atol=1e-4)
    assert float(slopes[0]) == pytest.approx(float(NORMAL.abs().sum()), rel=1e-4)


def test_the_classes_add_up(gallery):
    rows = gallery.summary()["classes"]
    robust = 8 / 255 * NORMAL.abs().sum() < MARGIN
    assert [row["class"] for row in rows] == ["cat", "$d_og$"]
    for label, row in enumerate(rows):
        assert row["examples"] == (label == Y).sum()
        assert row["robust_accuracy"] == pytest.approx(robust[label == Y].double().mean())


def test_a_break_that_the_run_missed_counts_everywhere():
    weak = epsball.evaluate(MODEL, (X, Y), eps=0.03, attacks=idle)
    radius = MARGIN / NORMAL.abs().sum()
    shown = radius.argsort()[[0, 1, -1]].numpy()
    again = {"examples": shown, "budgets": np.array([0.03, 0.3]), "attacks": "fgsm"}
    found = epsball.pictures(weak, (X, Y), model=MODEL, **again)
    summary = found.summary()
    assert weak.robust_accuracy == 1 and summary["missed"] == sorted(shown[:2].tolist())
    assert summary["robust_accuracy"] == 22 / 24 and "100.00% is too high" in summary["notes"][0]
    assert sum(row["robust_accuracy"] * row["examples"] for row in summary["classes"]) == 22
    assert [row["distance"] is not None for row in summary["examples"]] == [True, True, False]
    broken = [(bool(row["eps 0.03"]), bool(row["eps 0.3"])) for row in summary["budgets"]]
    assert broken == [(True, True), (True, True), (False, True)]
    assert "2 breaks that the run missed" in " ".join(found._grid().get_suptitle().split())


def test_a_run_folder_is_enough(cli, tmp_path):
    epsball.evaluate("mnist-robust", n=3, attacks="fgsm", out=tmp_path / "run")
    options = "--example", 1, "--budgets", "0.9", "--attack", "fgsm", "--plot-format", "svg"
    status, printed, errors = cli(
        "pictures", tmp_path / "run", *options, "--out", tmp_path, "--json"
    )
    assert status == 0, errors
    (row,) = json.loads(printed)["examples"]
    assert (row["label"], row["clean_class"], row["adversarial_class"]) == ("2", "2", None)
    drawn = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("*.svg")}
    assert drawn.keys() == {"examples", "budgets", "classes", "surface"}
    assert "no break found" in drawn["examples"] and "Along the gradient" in drawn["surface"]


def test_a_result_asks_for_what_it_lacks_and_checks_it():
    model = linear()
    data = labelled(model)
    result = evaluate(model, data, target="random", eps=0.1, defenses="quantize:bits=6")
    for given, message in [
        ({}, "Give that model"),
        ({"model": model}, "data="),
        ({"model": linear(seed=1), "data": data}, "weights do not match"),
        ({"model": model, "data": (X, Y)}, "data does not match"),
        ({"model": model, "data": data, "examples": [24]}, "from 0 to 23"),
        ({"model": model, "data": data, "class_names": ["a"]}, "1 class names"),
        ({"eps": 0.2}, "leave out eps"),
        ({"examples": 17}, "at most 16"),
        ({"magnify": 0}, "above 0"),
    ]:
        with pytest.raises(epsball.EpsballError, match=message):
            epsball.pictures(result, **given)
    found = epsball.pictures(result, data, model=model, examples=2, budgets=[0.2], attacks=QUICK)
    targets = result.target[found.index].tolist()
    for breaks in (found.attacked, found.budgets.breaks[0.2]):
        assert [seen.predicted for seen in breaks] == targets


def test_the_data_sets_name_their_classes():
    for name, fourth in {"cifar10": "cat", "cifar100": "bear", "fashion-mnist": "dress"}.items():
        dataset = Registry().find("datasets", name).load()()
        names = dataset.class_names()
        assert (len(names), names[3]) == (dataset.classes, fourth)


def test_the_code_that_a_record_names_is_not_run(cli, tmp_path):
    (code := tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    runs = tmp_path / "ours", tmp_path / "theirs"
    for run in runs:
        record = epsball.evaluate("mnist-robust", n=2, attacks="fgsm", out=run).record
    record.model.spec = f"{code}:build"
    record.save(run / "record.json")
    assert "--trust-code" in cli("pictures", run, "--out", tmp_path)[2]
    assert "--trust-code" in cli("compare", *runs)[1]
    assert not (tmp_path / "ran").exists()
