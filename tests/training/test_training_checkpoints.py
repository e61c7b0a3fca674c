import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import epsball
from epsball import EpsballError, TrainingDefense
from epsball.training import history
from training.toys import bars, fit, linear, same_weights, stateful

write_plot = history.write_plot


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(history, "write_plot", lambda *_: None)


class Remembering(TrainingDefense):
    """Has a buffer and a parameter of its own."""

    def prepare(self, model, x, y):
        return nn.BatchNorm1d(2)

    def loss(self, batch):
        kept = batch.kept["Remembering"]
        logits = kept(batch.model(batch.x)) + kept.running_mean.clone()
        return nn.functional.cross_entropy(logits, batch.y)


EVERYTHING = {
    "average": 0.8,
    "shift": 1,
    "mean": 0.5,
    "std": 0.2,
    "stages": [
        {"defense": "pgd-at:steps=2", "eps_ramp": 1.5, "schedule": "cyclic"},
        {"defense": Remembering(), "optimizer": "sgd", "schedule": "cosine"},
    ],
}


class Killed(BaseException):
    pass


def timeless(run):
    return [epoch.model_dump(exclude={"seconds"}) for epoch in run.epochs]


def test_a_run_killed_at_any_write_resumes_bit_for_bit(tmp_path, monkeypatch):
    snapshots, rename = [], Path.replace

    def snapshot_then_rename(draft, target):
        snapshots.append(shutil.copytree(tmp_path / "whole", tmp_path / str(len(snapshots))))
        return rename(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", snapshot_then_rename)
        whole = fit(stateful(), out=tmp_path / "whole", **EVERYTHING)
    assert len(snapshots) >= 12
    for folder in snapshots:
        resumed = fit(stateful(), out=folder, **EVERYTHING)
        assert same_weights(resumed.model, whole.model)
        assert timeless(resumed) == timeless(whole)
        assert [path.name for path in folder.glob("state-*")] == ["state-0004.safetensors"]
        for name in ("state-0004.safetensors", "best.safetensors"):
            assert (folder / name).read_bytes() == (whole.folder / name).read_bytes()
    assert same_weights(fit(stateful(), **EVERYTHING).model, whole.model)


def test_finished_epochs_are_not_run_again(tmp_path):
    def kill(progress):
        if progress.epochs:
            done.extend(progress.epochs)
            raise Killed

    done = []
    with pytest.raises(Killed):
        fit(out=tmp_path, progress=kill)
    shown = []
    assert fit(out=tmp_path, progress=shown.append).epochs[:1] == done
    assert [progress.done for progress in shown] == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.01}, "lr was 0.05 and is now 0.01"),
        ({"eps": 0.2}, "eps was 0.1 and is now 0.2"),
        ({"defense": "pgd-at:steps=2"}, "defense was pgd-at:steps=10 and is now pgd-at:steps=2"),
        ({"stages": [{}, {}]}, "stages was 1 and is now 2"),
        ({"data": bars(seed=1)}, "the examples differ"),
        ({"model": stateful()}, "the initial weights differ"),
    ],
)
def test_a_changed_recipe_is_refused_by_field(tmp_path, change, message):
    fit(out=tmp_path, defense="pgd-at")
    with pytest.raises(EpsballError, match=message):
        fit(out=tmp_path, **{"defense": "pgd-at"} | change)
    fit(out=tmp_path, defense="pgd-at:steps=10", eps="1/10", norm="linf")


class LateNaN(TrainingDefense):
    def loss(self, batch):
        return super().loss(batch) * (torch.nan if batch.epoch > 1.5 else 1)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_epoch(tmp_path):
    with pytest.raises(EpsballError, match=r"NaN or infinite in epoch 2.*last good epoch"):
        fit(out=tmp_path, defense=LateNaN())
    assert len(json.loads((tmp_path / "training.json").read_text())["epochs"]) == 1
    good = fit(epochs=1).model
    assert same_weights(fit(linear_named(tmp_path), weights=str(tmp_path), **STILL).model, good)


STILL = {"optimizer": "sgd", "lr": 1e-30}
"""Settings under which training moves no weight."""


def linear_named(folder):
    code = folder / "net.py"
    code.write_text(
        "from pathlib import Path\nfrom torch import nn\n"
        "Path(__file__).with_name('ran').touch()\n"
        "def build(): return nn.Sequential(nn.Flatten(), nn.Linear(16, 2))\n"
    )
    return f"{code}:build"


def test_damage_and_other_versions_are_refused(tmp_path):
    def kill(progress):
        if progress.epochs:
            raise Killed

    with pytest.raises(Killed):
        fit(out=tmp_path, progress=kill)
    state, record = tmp_path / "state-0001.safetensors", tmp_path / "training.json"
    state.write_bytes(state.read_bytes()[:-4])
    with pytest.raises(EpsballError, match="does not match its digest"):
        fit(out=tmp_path)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 99}))
    with pytest.raises(EpsballError, match="version 99"):
        fit(out=tmp_path)


def test_a_run_writes_its_table_and_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "write_plot", write_plot)
    run = fit(out=tmp_path)
    rows = csv.DictReader((tmp_path / "epochs.csv").read_text().splitlines())
    assert [float(row["loss"]) for row in rows] == [epoch.loss for epoch in run.epochs]
    assert (tmp_path / "epochs.png").read_bytes().startswith(b"\x89PNG")


def evaluate(model, **keys):
    return epsball.evaluate(model, bars(), eps=0.17, attacks="fgsm", device="cpu", **keys)


def test_evaluate_takes_the_folder_with_its_normalisation(tmp_path):
    run = fit("mlp:size=4,classes=2,width=8", out=tmp_path / "run", mean=0.5, std=0.1)
    result = evaluate(tmp_path / "run", out=tmp_path / "evaluation")
    assert torch.equal(result.adversarial, evaluate(run.model).adversarial)
    assert 0 < result.robust_accuracy < result.clean_accuracy
    assert epsball.verify(tmp_path / "evaluation")


def test_a_strangers_folder_runs_no_code_until_the_user_names_it(tmp_path):
    code = linear_named(tmp_path)
    fit(code, out=tmp_path / "mine")
    evaluate(tmp_path / "mine")
    theirs = shutil.copytree(tmp_path / "mine", tmp_path / "theirs")
    (tmp_path / "ran").unlink()
    with pytest.raises(EpsballError, match="If you trust that"):
        evaluate(theirs)
    assert not (tmp_path / "ran").exists()
    evaluate(code, weights=theirs)


def test_folders_that_cannot_be_loaded_say_why(tmp_path):
    with pytest.raises(EpsballError, match="not a training run"):
        evaluate(tmp_path)
    fit(linear(), out=tmp_path)
    with pytest.raises(EpsballError, match="trained from a model object"):
        evaluate(tmp_path)
    with pytest.raises(EpsballError, match="has its own weights"):
        evaluate(tmp_path, weights="other.pt")
    with pytest.raises(EpsballError, match="Cannot write"):
        fit(out=tmp_path / "training.json" / "run")
