"""A GPU reaches the CPU's verdicts. Its random draws differ, so a borderline example may too."""

import pytest
import torch

import epsball
from builtin_attacks import QUICK_ATTACKS
from specimens import convolutional, evaluate, labelled

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

N = 200
SEARCHES = [{"suite": "standard"}, {"suite": "autoattack", "n": 30}]
SEARCHES += [{"attacks": spec} for spec in QUICK_ATTACKS]


@pytest.mark.parametrize("threat", [{"eps": 0.3}, {"norm": "L2", "eps": 1.5}], ids=str)
@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_verdicts_match_the_cpus_and_hold_on_it(search, threat, tmp_path):
    settings = {"n": N, **search, **threat}
    on_cpu = epsball.evaluate("mnist-robust", device="cpu", **settings)
    on_gpu = epsball.evaluate("mnist-robust", device="cuda", out=tmp_path, **settings)
    assert on_gpu.record.environment.device == torch.cuda.get_device_name()
    assert on_gpu.clean_accuracy == on_cpu.clean_accuracy
    allowed = 0.02 if "suite" in search else 0.08
    assert abs(on_gpu.robust_accuracy - on_cpu.robust_accuracy) <= max(allowed, 1.5 / on_cpu.n)
    assert epsball.verify(tmp_path, device="cpu")


def test_a_seed_fixes_the_result():
    first, again = (epsball.evaluate("mnist-robust", n=N, device="cuda") for _ in range(2))
    assert first.adversarial.equal(again.adversarial) and first.cost.passes == again.cost.passes


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_the_gpu_is_the_default_and_the_callers_things_stay_where_they_are(home):
    x, y = labelled(model := convolutional())
    state = torch.cuda.get_rng_state()
    result = evaluate(model.to(home), (x.to(home), y.to(home)), device=None)
    assert result.record.environment.device != "cpu"
    assert result.adversarial.device.type == model[0].weight.device.type == home
    assert torch.cuda.get_rng_state().equal(state)


def test_two_workers_give_one_workers_result():
    settings = {"n": N, "shard_size": 50, "device": "cuda"}
    alone, shared = (epsball.evaluate("mnist-robust", workers=n, **settings) for n in (1, 2))
    assert alone.adversarial.equal(shared.adversarial)


def test_a_curve_and_its_certificates_match_the_cpus():
    data = labelled(model := convolutional(), N)
    on_cpu, on_gpu = (
        epsball.curve({"": model}, data, eps=0.02, certifier="crown", device=device).points[""]
        for device in ("cpu", "cuda")
    )
    for expected, found in zip(on_cpu[1:], on_gpu[1:], strict=True):
        assert found == pytest.approx(expected, abs=0.02)


def test_corruptions_match_the_cpus():
    on_cpu, on_gpu = (
        epsball.corruptions("mnist-robust", n=20, device=device).record.outcomes[0]
        for device in ("cpu", "cuda")
    )
    assert on_gpu.corruption_accuracy == pytest.approx(on_cpu.corruption_accuracy, abs=0.01)


@pytest.mark.parametrize("workers", [1, 2])
def test_training_learns(workers):
    recipe = {"model": "small-cnn", "defense": "fast-at", "eps": 0.1, "epochs": 5}
    recipe |= {"validation": 200, "batch_size": 32}
    run = epsball.train(
        recipe, data=epsball.load_data("mnist", 1000), device="cuda", workers=workers
    )
    assert run.best.clean_accuracy > 0.7
