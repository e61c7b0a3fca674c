import itertools
import os
import random
import signal
import sys

import pytest
import torch
from torch import nn
from troubles import SHARD, data, network, noisy_step, same, troubled, write_data

import epsball
from epsball import EpsballError, PluginError
from epsball.evaluation import conducting
from epsball.loading.methods import resolve_attack as resolve
from epsball.records.locking import locked
from specimens import Around, codes, evaluate, labelled, linear, pictures

MODEL, DATA = network(), data()


def run(model=MODEL, examples=DATA, **settings):
    return evaluate(model, examples, **{"attacks": troubled, "shard_size": SHARD} | settings)


@pytest.fixture(scope="module")
def undisturbed():
    result = run()
    assert 0 < result.broken.sum() < result.n
    return result


@pytest.fixture
def trouble(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", str(tmp_path / "cue"))
    return tmp_path / "cue"


@pytest.fixture
def unfinished(tmp_path, trouble):
    trouble.write_text("raise")
    with pytest.raises(PluginError, match="on cue") as stopped:
        run(out=tmp_path / "run")
    assert "same command again" in stopped.value.__notes__[0]
    trouble.unlink()
    return tmp_path / "run"


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("shards/*")}


def test_a_plugin_that_raises_loses_no_finished_shard(unfinished, undisturbed):
    before = stamps(unfinished)
    assert len(before) == 2 and not (unfinished / "record.json").exists()
    assert same(run(out=unfinished), undisturbed)
    assert before.items() <= stamps(unfinished).items()
    assert epsball.verify(unfinished, MODEL)


def killed_after(calls, work):
    """Runs `work` in a fork that gets SIGKILL at that call of a C function, such as `fsync`."""
    if not (child := os.fork()):
        seen = itertools.count()

        def watch(frame, event, argument):
            if event == "c_call" and "records" in frame.f_code.co_filename and next(seen) == calls:
                signal.raise_signal(signal.SIGKILL)

        try:
            sys.setprofile(watch)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_run_that_is_killed_at_twenty_moments_ends_as_an_undisturbed_one(tmp_path):
    examples, draws, kills = labelled(MODEL, 80), random.Random(0), 0
    expected = run(examples=examples, attacks=noisy_step)
    for folder in (tmp_path / str(number) for number in range(20)):

        def work(folder=folder):
            return run(examples=examples, attacks=noisy_step, out=folder)

        while kills < 20 and (code := killed_after(draws.randrange(800), work)):
            assert code == -signal.SIGKILL
            kills += 1
        assert same(work(), expected) and epsball.verify(folder, MODEL)
        assert not list(folder.glob("shards/.*"))
        if kills == 20:
            return
    pytest.fail(f"only {kills} runs were killed")


def test_a_finished_run_gives_its_stored_result_without_a_search(tmp_path, trouble):
    first = run(out=tmp_path / "run")
    trouble.write_text("raise")
    again = run(out=tmp_path / "run")
    assert again.record == first.record and again.adversarial.equal(first.adversarial)


CHANGES = {
    "eps was 0.03 and is now 0.04": {"eps": 0.04},
    "norm was Linf and is now L2": {"norm": "L2"},
    "seed was 0 and is now 1": {"seed": 1},
    "n was 24 and is now 20": {"n": 20},
    "attack was troubled and is now fgsm": {"attacks": "fgsm"},
    "defense was not set": {"defenses": "quantize"},
    "certifier was not set": {"certifier": "ibp"},
    "mean was not set": {"mean": 0.1, "std": 0.9},
    "shard_size was 4": {"shard_size": 6},
    "the weights differ": {"model": linear()},
    "the examples differ": {"examples": (DATA[0].flip(0), DATA[1].flip(0))},
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_is_refused_by_name(unfinished, message):
    before = stamps(unfinished)
    with pytest.raises(EpsballError, match=message):
        run(out=unfinished, **CHANGES[message])
    assert stamps(unfinished) == before


def test_a_changed_model_with_the_same_weights_is_refused(unfinished):
    changed = network()
    changed[2] = nn.Tanh()
    with pytest.raises(EpsballError, match="outputs differ"):
        run(changed, out=unfinished)


def test_a_mended_plugin_may_finish_a_run_but_not_claim_a_finished_one(unfinished):
    def troubled(model, x, y, threat):
        return noisy_step(model, x, y, threat)

    assert "code-changed" in codes(run(attacks=troubled, out=unfinished).flags)
    with pytest.raises(EpsballError, match="the code of 'troubled'"):
        run(out=unfinished)


SCALE = 0.1


def scaled(x):
    return SCALE * x


class Scaled:
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def __call__(self, model, x, y, threat):
        self.calls += 1
        return x + scaled(self.factor * (noisy_step(model, x, y, threat) - x))


def test_a_finished_run_is_not_given_for_other_values_or_helpers(tmp_path, monkeypatch):
    first = run(attacks=(attack := Scaled(1)), out=tmp_path)
    assert attack.calls and run(attacks=attack, out=tmp_path).record == first.record
    with pytest.raises(EpsballError, match="the code of 'scaled'"):
        run(attacks=Scaled(2), out=tmp_path)
    for name, value in {"SCALE": 1, "scaled": lambda x: x}.items():
        with monkeypatch.context() as patch, pytest.raises(EpsballError, match="the code of"):
            patch.setitem(globals(), name, value)
            run(attacks=Scaled(1), out=tmp_path)


def test_other_noise_in_a_random_model_is_refused(tmp_path, monkeypatch):
    def noisy(sigma):
        return Around(MODEL, lambda model, x: model(x + sigma * torch.randn_like(x)))

    with stopping_at(1, monkeypatch):
        run(noisy(0.1), out=tmp_path)
    with pytest.raises(EpsballError, match="outputs differ"):
        run(noisy(0.3), out=tmp_path)


@pytest.mark.parametrize("file", ["record.json", "terms.json"])
def test_a_damaged_record_or_terms_loses_no_shard(tmp_path, undisturbed, file):
    run(out=tmp_path)
    before = stamps(tmp_path)
    os.truncate(tmp_path / file, 50)
    with pytest.raises(EpsballError, match="already holds a run"):
        run(out=tmp_path, eps=0.05)
    assert same(run(out=tmp_path), undisturbed) and stamps(tmp_path) == before


def test_a_curve_of_another_model_does_not_replace_the_first(tmp_path):
    epsball.curve({"a": MODEL}, DATA, eps=[0.01, 0.02], attacks="fgsm", out=tmp_path)
    with pytest.raises(EpsballError, match="other models, such as 1-a"):
        epsball.curve({"b": linear()}, DATA, eps=[0.01, 0.02], attacks="fgsm", out=tmp_path)


def test_a_folder_with_no_finished_shard_takes_other_options(tmp_path):
    with pytest.raises(PluginError):
        run(attacks=lambda *_: 1 / 0, out=tmp_path)
    assert run(eps=0.02, out=tmp_path).record.threat.eps == 0.02


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("file", ["shards/00001.safetensors", "outcomes/00001.json"])
def test_a_truncated_shard_is_named_and_then_done_again(unfinished, undisturbed, file, finished):
    if finished:
        run(out=unfinished)
    os.truncate(unfinished / file, 100)
    if not (finished and file.endswith("json")):  # The record has all that an outcome had.
        with pytest.raises(EpsballError, match="damaged and will not be used: 1"):
            run(out=unfinished)
    assert same(run(out=unfinished), undisturbed) and epsball.verify(unfinished, MODEL)


def test_an_edited_outcome_counts_nothing_as_robust(unfinished, undisturbed):
    path = unfinished / "outcomes/00000.json"
    path.write_text(path.read_text().replace('"robust": ', '"robust": 1'))
    with pytest.raises(EpsballError, match="damaged"):
        run(out=unfinished)
    assert run(out=unfinished).robust_accuracy == undisturbed.robust_accuracy


def test_a_full_disk_is_named_and_the_next_run_completes(tmp_path, monkeypatch, undisturbed):
    writes = itertools.count()

    def fill(descriptor):
        if next(writes) > 5:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(EpsballError, match="No space left") as full:
        patch.setattr(os, "fsync", fill)
        run(out=tmp_path)
    assert "kept in" in full.value.__notes__[0] and len(list(tmp_path.glob("outcomes/*"))) == 2
    assert same(run(out=tmp_path), undisturbed)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with locked(tmp_path), pytest.raises(EpsballError, match="Another run is using"):
        run(out=tmp_path)


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_stops_the_command_cleanly(cli, tmp_path, trouble, name, code, monkeypatch):
    monkeypatch.setattr(
        "epsball.evaluation.plan.resolve_attack", lambda _, registry: resolve(troubled, registry)
    )
    command = "evaluate", "troubles:network", "--dataset", write_data(tmp_path), "--eps", 0.03
    command += "--attack", "troubled", "--shard-size", SHARD, "--out", tmp_path / "run"
    trouble.write_text(name)
    status, out, err = cli(*command)
    assert (status, out) == (code, "") and "same command again" in err and "Traceback" not in err
    trouble.unlink()
    status, result, err = cli(*command)
    assert status == 0 and "Resuming: 2 of 6" in err
    status, stored, err = cli(*command)
    assert (status, stored) == (0, result) and "stored result" in err


def stopping_at(shard, monkeypatch):
    real = conducting.Conductor._do

    def do(self, number):
        if number == shard:
            monkeypatch.undo()
            raise KeyboardInterrupt
        real(self, number)

    monkeypatch.setattr(conducting.Conductor, "_do", do)
    return pytest.raises(KeyboardInterrupt)


RANDOM = Around(linear(), lambda model, x: model(x + 0.02 * torch.randn_like(x)))
SPARE = pictures(300, seed=5)
KINDS = {
    "suite": {"attacks": None, "suite": "standard"},
    "random model": {"model": RANDOM},
    "target and queries": {"attacks": "square:queries=20", "target": "random"},
    "certifier": {"certifier": "lipschitz", "norm": "L2", "eps": 0.2},
    "detector": {"detector": "kde", "train_data": (SPARE, linear()(SPARE).argmax(1)), "eps": 0.1},
    "patch": {"attacks": "patch:steps=2", "norm": "patch", "eps": 0.2, "target": 1, "n": 12},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_run_resumes_to_the_same_record(kind, tmp_path, monkeypatch):
    settings = {"model": linear(), "examples": labelled(linear()), "shard_size": 8} | KINDS[kind]
    expected = run(**settings, out=tmp_path / "whole")
    with stopping_at(1, monkeypatch):
        run(**settings, out=tmp_path / "parts")
    found = run(**settings, out=tmp_path / "parts")
    costs = {"cost", "stages", "convergence"}
    assert found.record.model_dump(exclude=costs) == expected.record.model_dump(exclude=costs)
    assert run(**settings, out=tmp_path / "parts").record == found.record


@pytest.mark.parametrize("study", ["certify", "curve"])
def test_certificates_and_curves_resume(study, tmp_path, monkeypatch):
    def measure(**settings):
        found = getattr(epsball, study)(MODEL, DATA, eps=0.01, certifier="ibp", **settings)
        return found.points if study == "curve" else found.record.verdicts

    with stopping_at(1, monkeypatch):
        measure(shard_size=12, out=tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("0*.safetensors")}
    assert measure(shard_size=12, out=tmp_path) == measure(shard_size=12)
    assert [path.stat().st_mtime_ns for path in before] == list(before.values()) != []


def test_a_large_run_with_no_folder_keeps_its_inputs_on_disk(undisturbed, monkeypatch):
    monkeypatch.setattr(conducting, "SHARD_VALUES", 10)
    result = run()
    assert result.folder is None and same(result, undisturbed)
