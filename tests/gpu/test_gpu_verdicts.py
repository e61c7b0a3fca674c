"""A GPU reaches the CPU's verdicts. Its random draws differ, so a borderline example may too."""

import pytest
import torch

import epsball
from builtin_attacks import QUICK_ATTACKS
from specimens import convolutional, evaluate, labelled

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

N = 200
SEARCHES = [{"suite": "standard"}, {"suite": "autoattack"}] + [
    {"attacks": spec.partition(":")[0]} for spec in QUICK_ATTACKS
]


@pytest.mark.parametrize("threat", [{"eps": 0.3}, {"norm": "L2", "eps": 1.5}], ids=str)
@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_verdicts_match_the_cpus_and_hold_on_it(search, threat, tmp_path):
    settings = {"n": N, **search, **threat}
    on_cpu = epsball.evaluate("mnist-robust", device="cpu", **settings)
    on_gpu = epsball.evaluate("mnist-robust", device="cuda", out=tmp_path, **settings)
    assert on_gpu.record.environment.device == torch.cuda.get_device_name()
    assert on_gpu.clean_accuracy == on_cpu.clean_accuracy
    allowed = 0.02 if "suite" in search else 0.05
    assert int((on_gpu.verdicts != on_cpu.verdicts).sum()) <= allowed * N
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
