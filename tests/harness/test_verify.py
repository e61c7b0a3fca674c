"""A stored run loads to the same bits, and `verify` catches any that was tampered with."""

import json
import os

import pytest
import safetensors.torch
import torch

import epsball
from epsball import EpsballError
from epsball.records.files import file_digest, write_atomically
from epsball.records.folder import RunFolder
from specimens import Around, evaluate, labelled, linear

MODEL = linear()
X, Y = DATA = labelled(MODEL)


@pytest.fixture
def run(tmp_path):
    return evaluate(MODEL, DATA, out=tmp_path / "run", shard_size=16)


def edit_record(run, **changes):
    path = run.folder / "record.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_verdict(run, old, new):
    """Changes one verdict, and the accuracies to suit."""
    verdicts = run.record.verdicts.replace(old, new, 1)
    clean, robust = (24 - verdicts.count("m")) / 24, sum(map(verdicts.count, "co")) / 24
    edit_record(run, verdicts=verdicts, clean_accuracy=clean, robust_accuracy=robust)


def edit_shard(run, key, change):
    """Changes a tensor of the first shard, and its digest to suit."""
    folder = RunFolder(run.folder)
    tensors = {name: tensor.clone() for name, tensor in folder.read_shard(0).items()}
    tensors[key] = change(tensors[key])
    edit_record(run, shards=[folder.write_shard(0, tensors), run.record.shards[1]])


def test_stored_inputs_load_to_the_same_bits_and_verdicts(run):
    files = sorted((run.folder / "shards").iterdir())
    stored = torch.cat([safetensors.torch.load_file(file)["adversarial"] for file in files])
    in_memory = evaluate(MODEL, DATA, shard_size=16)
    assert stored.view(torch.int32).equal(in_memory.adversarial.view(torch.int32))
    assert (MODEL(stored).argmax(1) == Y).equal(run.robust)
    assert [file_digest(file) for file in files] == run.record.shards


@pytest.mark.parametrize("batch_size", [None, 1])
def test_an_honest_run_holds(run, batch_size):
    found = epsball.verify(run.folder, MODEL, batch_size=batch_size)
    assert found.ok and found.tolerance == 1e-5
    assert found.robust_accuracy == run.robust_accuracy
    assert found.breaks == run.record.verdicts.count("b") > 0


@pytest.mark.parametrize(
    ("tamper", "problem"),
    [
        (lambda run: edit_verdict(run, "b", "o"), "recorded as robust are broken"),
        (lambda run: edit_verdict(run, "o", "b"), "breaks are classified correctly"),
        (lambda run: edit_verdict(run, "o", "m"), "misclassified are correct"),
        (lambda run: edit_verdict(run, "o", "c"), "certified"),
        (lambda run: edit_record(run, threat={"norm": "Linf", "eps": 0.02997}), "outside"),
        (lambda run: edit_shard(run, "adversarial", lambda x: 1 - x), "outside"),
        (lambda run: edit_shard(run, "adversarial", lambda x: x * torch.nan), "outside"),
        (
            lambda run: edit_record(
                run, robust_accuracy=1, model=run.record.model.model_dump() | {"random": True}
            ),
            "100.00% in the record",
        ),
    ],
)
def test_a_false_claim_is_reported(run, tamper, problem):
    tamper(run)
    found = epsball.verify(run.folder, MODEL)
    assert not found and problem in " ".join(found.problems)


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda run: edit_record(run, robust_accuracy=0.99), "do not follow from the verdicts"),
        (lambda run: edit_record(run, shards=run.record.shards[:1]), "number of shards"),
        (lambda run: edit_record(run, shards=run.record.shards[::-1]), "digest"),
        (lambda run: edit_record(run, version=2), "version 2"),
        (lambda run: edit_record(run, format="other"), "not an epsball-run"),
        (lambda run: edit_shard(run, "y", lambda y: (y + 1) % 4), "data does not match"),
        (lambda run: edit_shard(run, "adversarial", lambda x: x[1:]), "does not hold the inputs"),
        (lambda run: (run.folder / "shards/00001.safetensors").unlink(), "Cannot read"),
        (lambda run: (run.folder / "record.json").write_text("{"), "damaged"),
        (lambda run: (run.folder / "record.json").unlink(), "not a finished run"),
    ],
)
def test_a_damaged_run_is_refused(run, tamper, message):
    tamper(run)
    with pytest.raises(EpsballError, match=message):
        epsball.verify(run.folder, MODEL)


def test_other_weights_are_refused(run):
    with pytest.raises(EpsballError, match="weights do not match"):
        epsball.verify(run.folder, linear(seed=1))
    with pytest.raises(EpsballError, match="Give that model"):
        epsball.verify(run.folder)


def test_a_random_model_is_verified_statistically(tmp_path):
    model = Around(MODEL, lambda model, x: model(x + 0.02 * torch.randn_like(x)))
    run = evaluate(model, DATA, out=tmp_path)
    found = epsball.verify(tmp_path, model)
    assert found.ok and found.statistical
    edit_record(run, robust_accuracy=run.robust_accuracy + 0.2)
    assert not epsball.verify(tmp_path, model)


def test_a_strangers_record_runs_its_code_only_on_the_flag(tmp_path, monkeypatch):
    marker, source = tmp_path / "ran", tmp_path / "net.py"
    source.write_text(f"from specimens import linear\nopen({str(marker)!r}, 'w').close()\n")
    run = evaluate(f"{source}:linear", DATA, out=tmp_path / "run")
    assert epsball.verify(run.folder)
    marker.unlink()
    monkeypatch.setattr("epsball.loading.trust.user_state_path", lambda _: tmp_path / "stranger")
    with pytest.raises(EpsballError, match="--trust-code"):
        epsball.verify(run.folder)
    assert not marker.exists()
    assert epsball.verify(run.folder, trust_code=True)


def test_a_modules_name_is_not_trusted_in_another_folder(tmp_path, monkeypatch):
    run = evaluate("specimens:linear", DATA, out=tmp_path)
    assert epsball.verify(run.folder)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EpsballError, match="--trust-code"):
        epsball.verify(run.folder)


def test_a_finished_run_is_never_overwritten(run):
    with pytest.raises(EpsballError, match="already holds a run"):
        evaluate(MODEL, DATA, out=run.folder, eps=0.1)
    assert epsball.verify(run.folder, MODEL)


def test_a_write_that_fails_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write_atomically(path := tmp_path / "record.json", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(EpsballError, match="No space left"):
        write_atomically(path, "new")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_false_distance_or_curve_is_caught(run):
    share = float((run.distance > 0.03).double().mean())
    for claimed in share, 1.0:
        edit_record(
            run, curve=[{"eps": 0.03, "robust_accuracy": claimed, "certified_accuracy": None}]
        )
        assert epsball.verify(run.folder, MODEL).ok == (claimed == share)
    edit_shard(run, "distance", lambda distance: distance / 2)
    assert "stored distances" in epsball.verify(run.folder, MODEL).problems[0]


def test_a_run_with_no_attack_shows_no_robust_accuracy(tmp_path, cli):
    epsball.certify("mnist-robust", n=2, certifier="ibp", out=tmp_path)
    code, out, _ = cli("verify", tmp_path)
    assert code == 0 and "No attack ran" in out and "% robust" not in out
