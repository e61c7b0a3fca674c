"""A slip in a study's arguments is named, before any work."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import epsball
from epsball import EpsballError
from epsball.loading.specs import split_model
from specimens import evaluate, labelled, linear

MODEL = linear()
DATA = labelled(MODEL)
MLP, RUN = "mlp:depth=0", "--dataset mnist -n 4 --eps 0.1 --attack fgsm"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("slips")
    save_file(linear(10, (1, 28, 28)).state_dict(), weights := place / "w.safetensors")
    for out in ("run", "study/1-w"):
        evaluate(f"{MLP}@{weights},name=mine", "mnist", n=4, attacks="fgsm", out=place / out)
    (place / "paper").mkdir()
    (place / "paper/methods.tex").write_text("My own methods.")
    return place


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"evaluate {MLP} --weights a.pt --weights b.pt", "got 2. To give each model its own"),
        ("compare a b --dataset mnist --dataset cifar10", "--dataset takes one value"),
        (f"evaluate {MLP}@w.safetensors --weights b.pt", "weights once"),
        (f"curve {MLP}@w.safetensors {MLP}@nope.pt {RUN} --out c", "no weights file nope.pt"),
        ("compare a.pt b.pt", "as MODEL@a.pt"),
        ("table study", "a study, whose evaluations are study"),
        ("verify study", "a study, whose evaluations are study"),
        ("table nowhere", "no such folder"),
        ("table run --out paper", "methods.tex, which epsball did not write"),
        ("pictures study --out c", "not a model: it holds a study"),
        ("corruptions run", f"an evaluation. Name its model: {MLP}@"),
        ("explain --theory tilting:classes=3,7,leading=0.9", "brackets: classes=[3,7]."),
    ],
)
def test_a_command_names_the_slip(folder, cli, monkeypatch, command, message):
    monkeypatch.chdir(folder)
    status, _, errors = cli(*command.split())
    assert status == 2 and message in errors
    assert not list(Path().glob("c/*")) and len(list(Path("paper").iterdir())) == 1


def test_a_model_brings_its_weights_to_any_command(folder, cli, monkeypatch, tmp_path):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("epsball.studies.table.RunTable.figures", lambda _: {})
    spec, quick = f"{MLP}@w.safetensors", {"n": 2, "eps": 0.01}
    status, printed, errors = cli("table", "run/record.json", "--out", tmp_path)
    assert status == 0 and "mine" in printed and str(tmp_path) in errors
    assert epsball.verify("run", spec).ok
    assert torch.equal(epsball.load_model(spec)[1].weight, linear(10, (1, 28, 28))[1].weight)
    proven = epsball.certify(spec, "mnist", certifier="ibp", **quick)
    assert proven.record.model.digest == epsball.table("run").records[0].model.digest
    theory = "trade-off:sweep=false,draws=4"
    assert epsball.explain(spec, "mnist", theory=theory, attacks="fgsm", **quick).tables()
    assert split_model("hub:name=[a@b]@w.pt") == ("hub:name=[a@b]", {"weights": "w.pt"})


@pytest.mark.parametrize("name", ["curve", "compare", "pictures", "corruptions", "explain"])
def test_a_misspelt_keyword_is_named(name):
    with pytest.raises(EpsballError, match=f"keyword of {name}, 'weight'. Did you mean 'weights'"):
        getattr(epsball, name)(MODEL, DATA, weight="w.pt")


@pytest.mark.parametrize("study", [epsball.curve, epsball.compare])
def test_every_model_is_tried_before_the_first_is_attacked(study):
    def never(model, x, y, threat):
        raise AssertionError

    with pytest.raises(EpsballError, match=r"^b: "):
        study({"a": MODEL, "b": linear(shape=(1, 5, 5))}, DATA, attacks=never, eps=0.1)
    for pair in ((MODEL, MODEL), [evaluate(MODEL, DATA, attacks="fgsm")] * 2):
        with pytest.raises(EpsballError, match="as one list"):
            study(*pair)


def test_severities_may_be_an_array():
    wrong = DATA[0], (DATA[1] + 1) % 4
    found = epsball.corruptions(MODEL, wrong, corruptions="contrast", severities=np.arange(1, 3))
    assert found.record.source.severities == [1, 2]
    assert found.summary()["notes"][-1].endswith("mean and std.")


@pytest.mark.parametrize("ending", ["", "@name=mine", "@w.pt,name=mine"])
def test_a_strangers_record_runs_no_code_however_it_spells_its_model(tmp_path, ending):
    (code := tmp_path / "theirs.py").write_text("open(__file__ + '.ran', 'w')\ndef build(): ...")
    run = epsball.evaluate("mnist-robust", n=2, attacks="fgsm", out=tmp_path / "run")
    run.record.model.spec = f"{code}:build{ending}"
    run.record.save(run.folder / "record.json")
    for study in (epsball.pictures, epsball.verify):
        with pytest.raises(EpsballError, match="--trust-code"):
            study(run.folder)
    assert not list(tmp_path.glob("*.ran"))
