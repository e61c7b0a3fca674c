import json
from pathlib import Path

import numpy as np
import pytest
import torch

import epsball
from epsball import EpsballError
from epsball.loading.models import load_model
from epsball.registry import Registry
from epsball.training.reading import parse_overrides, read_recipe
from epsball_plugins.datasets.mnist import MNIST

ROOT = Path(__file__).parents[2]
SHIPPED = sorted(
    path
    for folder in ("leaderboard/recipes", "benchmarks/recipes", "plugins")
    for path in (ROOT / folder).rglob("*.toml")
    if path.name != "citations.toml"
)
TEXT = """\
# A recipe, naïvely small.
model = "mlp:width=8"
dataset = "mnist"
eps = "8/255"
validation = 50
lr = 0.01

[[stages]]
defense = "standard"
epochs = 1

[[stages]]
defense = "fast-at"
epochs = 2
lr = 0.002
"""


def saved(folder, text=TEXT, encoding="utf-8"):
    path = folder / "recipe.toml"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), TEXT.replace(" = ", "\t=\t").strip()],
    ids=["plain", "bom", "crlf", "tabs"],
)
def test_stages_inherit_from_the_top_however_the_file_was_saved(tmp_path, text):
    recipe = read_recipe(saved(tmp_path, text), {})
    assert recipe.eps == 8 / 255
    assert [(stage.lr, stage.epochs) for stage in recipe.stages] == [(0.01, 1), (0.002, 2)]


def test_overrides_reach_every_stage_or_one(tmp_path):
    given = ["lr=1e-4", "stages.2.epochs = 7", "eps=4/255", "defense=pgd-at:steps=2", "flip=true"]
    recipe = read_recipe(saved(tmp_path), parse_overrides(given))
    assert recipe.eps == 4 / 255
    assert [(stage.lr, stage.epochs) for stage in recipe.stages] == [(1e-4, 1), (1e-4, 7)]
    assert all(stage.flip and stage.defense == ["pgd-at:steps=2"] for stage in recipe.stages)


def test_an_optimiser_may_be_spelt_as_torch_spells_it(tmp_path):
    assert read_recipe(saved(tmp_path), {"optimizer": "AdamW"}).stages[0].optimizer == "adamw"


def test_files_are_found_from_the_recipes_folder(tmp_path):
    text = 'weights = "start.pt"\n' + TEXT.replace("mlp:width=8", "net.py:build")
    recipe = read_recipe(saved(tmp_path, text), {})
    assert recipe.model == f"{tmp_path / 'net.py'}:build"
    assert recipe.weights == str(tmp_path / "start.pt")


def test_a_recipe_trains_on_a_file_beside_it_but_a_registered_name_wins(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(60, 28, 28), dtype=np.uint8)
    np.savez(tmp_path / "own.npz", images=images, labels=np.arange(60) % 10)
    assert len(epsball.train(saved(tmp_path, TEXT.replace("mnist", "own.npz"))).epochs) == 3
    (tmp_path / "mnist").mkdir()
    assert read_recipe(saved(tmp_path), {}).dataset == "mnist"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("validation", "validaton", "'validaton'. Did you mean 'validation'"),
        ("epochs = 2", "epoch = 2", "stage 2: 'epoch'. Did you mean 'epochs'"),
        ("epochs = 2", 'epochs = "two"', "epochs is 'two' in stage 2: .* integer"),
        ("epochs = 2", "epochs = true", "epochs is True"),
        ("epochs = 2", "", "epochs is missing in stage 2"),
        ("lr = 0.01", "lr = -1", "lr is -1"),
        ("lr = 0.01", "lr = nan", "lr is nan"),
        ("lr = 0.01", "warmup = 1", "warmup is 1, but .* stage 1"),
        ("lr = 0.01", 'schedule = "step"', "milestones"),
        ("lr = 0.01", 'optimizer = "lamb"', "optimizer is 'lamb'.*'sgd'"),
        ("lr = 0.002", "seed = 1", "seed belongs at the top"),
        ('"8/255"', "8/255", "line 4.*need quotes"),
        ('"8/255"', "8", "Did you mean 8/255"),
        ('"fast-at"', '"fast_at"', "Did you mean 'fast-at'"),
        ('"fast-at"', '"pgd-at:step=3"', "Did you mean 'steps'"),
        ('"fast-at"', "3", "defense is 3"),
        ('model = "mlp:width=8"', "", "model is missing"),
        ('"mlp:width=8"', '"mlpp"', "Did you mean 'mlp'"),
    ],
)
def test_a_mistake_is_named_before_any_data_is_read(tmp_path, monkeypatch, old, new, message):
    monkeypatch.setattr(MNIST, "load", lambda *_: pytest.fail("The data was read."))
    with pytest.raises(EpsballError, match=message):
        epsball.train(saved(tmp_path, TEXT.replace(old, new)), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_unreadable_recipes_and_overrides(tmp_path):
    with pytest.raises(EpsballError, match="Cannot read the recipe"):
        read_recipe(tmp_path / "none.toml", {})
    with pytest.raises(EpsballError, match="not UTF-8"):
        read_recipe(saved(tmp_path, encoding="utf-16"), {})
    with pytest.raises(EpsballError, match="N from 1 to 2"):
        read_recipe(saved(tmp_path), {"stages.3.lr": 1})
    with pytest.raises(EpsballError, match=r"\[\[stages\]\]"):
        read_recipe({"stages": {"epochs": 1}}, {})
    with pytest.raises(EpsballError, match="key=value"):
        parse_overrides(["lr"])


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_shipped_recipe_runs_a_few_steps(path):
    recipe = read_recipe(path, {})
    tiny = {"epochs": 1, "warmup": 0, "batch_size": 4, "validation": 2, "validation_steps": 1}
    shape = (1, 28, 28) if recipe.dataset == "mnist" else (3, 32, 32)
    images = np.random.default_rng(0).integers(256, size=(10, *shape), dtype=np.uint8)
    with torch.device("meta"):
        load_model(recipe.model, Registry(), untrained=True)
    model = "compact-cnn:width=2,depth=1" if recipe.dataset == "cifar10" else "small-cnn:width=2"
    tiny |= {"eps": 0.03, "weights": None, "mixed_precision": False}
    run = epsball.train(path, model, (images, np.arange(10)), overrides=tiny)
    assert len(run.epochs) == len(recipe.stages)


def test_the_command_trains_and_evaluate_takes_its_folder(tmp_path, monkeypatch, cli):
    load = MNIST.load
    monkeypatch.setattr(MNIST, "load", lambda self, split, n: load(self, "test", 1000))
    monkeypatch.chdir(tmp_path)
    code, out, err = cli("train", saved(tmp_path), "--set", "batch_size=32")
    assert code == 0 and "Epoch 3/3" in err and "Kept epoch" in out
    code, out, _ = cli("train", saved(tmp_path), "--set", "batch_size=32", "--json")
    assert code == 0 and json.loads(out)["clean_accuracy"] > 0.6
    code, _, err = cli("train", saved(tmp_path))
    assert code == 2 and "stages.1.batch_size was 32 and is now 128" in err
    code, out, _ = cli("evaluate", "runs/recipe", "-n", 50, "--attack", "fgsm", "--json")
    assert code == 0 and json.loads(out)["clean_accuracy"] > 0.6
