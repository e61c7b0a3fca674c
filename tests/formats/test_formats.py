"""Files that an earlier epsball wrote still open, and those of a later one are refused by name."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from samples import RECIPE, STORED, TEST, TRAIN

import epsball
from epsball import EpsballError
from epsball.records.files import file_digest


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "samples"))


def model():
    return epsball.load_model("training")


def verify():
    return epsball.verify("run", model(), device="cpu")


def train():
    return epsball.train(RECIPE, data=TRAIN, out="training", device="cpu")


def resume():
    Path("run/record.json").unlink()
    settings = {"eps": 0.2, "attacks": "pgd", "shard_size": 4, "device": "cpu"}
    return epsball.evaluate(model(), TEST, out="run", **settings)


def detect():
    settings = {"eps": 0.3, "attacks": "fgsm", "device": "cpu"}
    return epsball.evaluate(model(), TEST, detector="detector.safetensors", **settings)


def test_a_stored_run_verifies():
    found = verify()
    assert found.ok and (found.n, found.breaks) == (6, 2)


def test_a_stored_run_is_finished_from_its_shards():
    stored = json.loads(Path("run/record.json").read_text())
    record = resume().record
    assert (record.verdicts, record.shards) == (stored["verdicts"], stored["shards"])


def test_a_stored_training_run_goes_on_from_its_checkpoint():
    (first,) = json.loads(Path("training/training.json").read_text())["epochs"]
    epochs = train().epochs
    assert epochs[0].model_dump() == first and epochs[1].loss < first["loss"]


def test_a_stored_detector_is_used_without_training_data():
    assert detect().detection.name == "mahalanobis"


NEWER = {
    "run/record.json": ("epsball-run", verify),
    "run/terms.json": ("epsball-terms", resume),
    "run/shards/00000.safetensors": ("epsball-shard", verify),
    "run/outcomes/00000.json": ("epsball-outcome", resume),
    "training/training.json": ("epsball-training", model),
    "training/best.safetensors": ("epsball-weights", model),
    "training/state-0001.safetensors": ("epsball-training-state", train),
    "detector.safetensors": ("epsball-detector", detect),
}


def _raised(text):
    return json.dumps(json.loads(text) | {"version": 99, "something new": 1})


@pytest.mark.parametrize("name", NEWER)
def test_a_newer_version_is_refused_by_name(name):
    (form, use), path = NEWER[name], Path(name)
    digest = file_digest(path)
    if path.suffix == ".json":
        path.write_text(_raised(path.read_text()))
    else:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata().get("epsball")
        metadata = {"epsball": _raised(header)} if header else {"format": f"{form} 99"}
        path.write_bytes(safetensors.torch.save(safetensors.torch.load_file(path), metadata))
    for record in map(Path, ("run/record.json", "training/training.json")):
        record.write_text(record.read_text().replace(digest, file_digest(path)))
    with pytest.raises(EpsballError, match=f"{path.name} has version 99 of the {form} format"):
        use()
