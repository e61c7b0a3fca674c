"""The caller's world is left as found, a seed fixes the result, and every tensor has a device."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import epsball
from builtin_attacks import QUICK_ATTACKS
from epsball.loading.models import model_digest
from specimens import Around, convolutional, evaluate, labelled, linear, pictures, signed_step

MODEL = linear()
X, Y = DATA = labelled(MODEL)
NOISY = Around(MODEL, lambda model, x: model(x + 0.01 * torch.randn_like(x)))


def global_noise(model, x, y, threat):
    shift = np.random.rand() + random.random() - 1
    return threat.project(x, x + torch.randn_like(x) + shift)


def crash(model, x, y, threat):
    torch.rand(1)
    raise ValueError


def world(model, x, y):
    return {
        "weights": model_digest(model),
        "modes": [module.training for module in model.modules()],
        "hooks": [len(module._forward_hooks) for module in model.modules()],
        "parameters": [(p.requires_grad, p.grad, p.stride()) for p in model.parameters()],
        "data": (x.tolist(), y.tolist(), x.requires_grad),
        "generators": (torch.get_rng_state().tolist(), random.getstate()),
        "numpy": np.random.get_state()[1].tolist(),
        "threads": torch.get_num_threads(),
        "precision": torch.get_float32_matmul_precision(),
        "cudnn": [getattr(torch.backends.cudnn, k) for k in ("allow_tf32", "deterministic")],
    }


@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_world_is_left_as_found(fails):
    x, y = labelled(model := convolutional())
    model.train()[1].eval()
    model[0].bias.requires_grad_(False)
    before = world(model, x, y)
    with pytest.raises(epsball.PluginError) if fails else nullcontext():
        evaluate(model, (x, y), attacks=[global_noise, *QUICK_ATTACKS] + [crash] * fails, eps=0.01)
    assert world(model, x, y) == before


def test_a_buffer_that_the_model_updates_is_put_back():
    model = Around(MODEL, lambda inner, x: inner(x) + 0 * model.calls.add_(1))
    model.register_buffer("calls", torch.zeros(()))
    evaluate(model, DATA)
    assert model.calls == 0


@pytest.mark.parametrize(
    ("model", "attack"), [(MODEL, "pgd:steps=5"), (MODEL, global_noise), (NOISY, "bim:steps=2")]
)
def test_the_seed_alone_fixes_the_result(model, attack):
    first = evaluate(model, DATA, attacks=attack, eps=0.1, seed=3)
    torch.rand(1), np.random.rand(), random.random()
    again = evaluate(model, DATA, attacks=attack, eps=0.1, seed=3, progress=lambda _: None)
    other = evaluate(model, DATA, attacks=attack, eps=0.1, seed=4)
    assert again.adversarial.equal(first.adversarial)
    assert (again.robust_accuracy, again.cost.passes) == (first.robust_accuracy, first.cost.passes)
    assert not other.adversarial.equal(first.adversarial)


def test_a_shards_result_does_not_depend_on_the_other_shards():
    x = torch.cat([pictures(8, seed=9), X[8:]])
    settings = {"attacks": [global_noise, "pgd:steps=5"], "shard_size": 8}
    whole, changed = evaluate(MODEL, DATA, **settings), evaluate(MODEL, (x, Y), n=16, **settings)
    assert not whole.robust[8:16].all()
    assert changed.adversarial[8:].equal(whole.adversarial[8:16])
    assert whole.record.shard_size == 8


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize("attack", [*QUICK_ATTACKS, signed_step])
def test_no_attack_makes_a_tensor_on_an_unstated_device(attack, norm):
    data = labelled(model := convolutional(), 8)
    settings = {"attacks": attack, "norm": norm, "eps": 0.1}
    expected = evaluate(model, data, **settings)
    with torch.device("meta"):
        result = evaluate(model, data, **settings)
        assert result.adversarial.equal(expected.adversarial)


def test_the_default_suite_makes_no_tensor_on_an_unstated_device():
    suite = "standard:effort=0.25"
    expected = evaluate(MODEL, DATA, suite=suite, n=4)
    with torch.device("meta"):
        result = evaluate(MODEL, DATA, suite=suite, n=4)
        assert result.robust.any() and result.adversarial.equal(expected.adversarial)


@pytest.mark.parametrize("model", [MODEL, NOISY])
def test_storing_and_verifying_make_no_tensor_on_an_unstated_device(model, tmp_path):
    with torch.device("meta"):
        evaluate(model, (X.numpy(), Y.tolist()), mean=0, std=1, out=tmp_path)
        assert epsball.verify(tmp_path, model, device="cpu")
