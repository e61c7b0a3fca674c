"""Models that are awkward to attack."""

import copy

import pytest
import torch

import epsball
from builtin_attacks import QUICK_ATTACKS
from epsball import EpsballError
from specimens import Around, codes, convolutional, evaluate, labelled, linear, pictures

MODEL = linear()
X, Y = DATA = labelled(MODEL)


def test_a_model_in_train_mode_is_evaluated_in_eval_mode():
    data = labelled(model := convolutional())
    expected, before = evaluate(model, data), copy.deepcopy(model.state_dict())
    result = evaluate(model.train(), data)
    assert result.clean_accuracy == 1 and not result.flags
    assert result.adversarial.equal(expected.adversarial)
    assert all(module.training for module in model.modules())
    assert all(tensor.equal(before[key]) for key, tensor in model.state_dict().items())


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_switching_gradients_off_changes_nothing(context):
    expected = evaluate(MODEL, DATA)
    with context():
        result = evaluate(linear(), (X.clone(), Y.clone()))
        assert not torch.is_grad_enabled()
    assert result.robust_accuracy < 1
    assert result.adversarial.equal(expected.adversarial)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_leave_the_perturbation_in_float32(dtype):
    model = linear().to(dtype)
    result = evaluate(model, DATA)
    assert result.adversarial.dtype == torch.float32
    offsets = (result.adversarial.double() - X.double()).abs()
    assert 0.03 * (1 - 1e-5) < offsets.max() <= 0.03
    logits = model(result.adversarial.to(dtype))
    right = logits.gather(1, Y[:, None])[:, 0] > logits.scatter(1, Y[:, None], -torch.inf).amax(1)
    assert right.equal(result.robust) and model[1].weight.dtype == dtype


def test_forgotten_normalisation_is_stopped_or_flagged_with_the_hint():
    model = Around(MODEL, lambda model, x: model(x * 0.1 + 0.5))
    x = pictures(200)
    data = x, MODEL(x).argmax(1)
    right = evaluate(model, data, mean=0.5, std=0.1, clean_accuracy=1.0)
    assert right.clean_accuracy == 1 and not right.flags
    shifted = Around(MODEL, lambda model, x: model(x * 0.1 + 2))
    with pytest.raises(EpsballError, match=r"should score 80.0%.*normalisation"):
        evaluate(shifted, data, clean_accuracy=0.8)
    (flag,) = evaluate(shifted, data).flags
    assert flag.startswith("near-chance") and "normalisation" in flag


@pytest.mark.parametrize("attack", ["fgsm", "bim", "apgd-ce:steps=10", "fab-t:steps=5"])
def test_a_nan_in_one_gradient_entry_is_flagged_and_the_attack_carries_on(attack):
    model = Around(MODEL, lambda model, x: model(x) + 0 * x.sqrt().sum())
    x = X.clone()
    x[:, 0, 0, 0] = 0
    data = x, MODEL(x).argmax(1)
    result = evaluate(model, data, attacks=attack)
    assert "nan-gradients" in codes(result.flags)
    assert result.adversarial.isfinite().all()
    plain = evaluate(MODEL, data, attacks=attack)
    assert result.robust_accuracy <= plain.robust_accuracy + 1 / 24 < 1


def test_rows_that_affect_each_other_are_flagged_and_verify_agrees(tmp_path):
    model = Around(MODEL, lambda model, x: model(x + 0.5 * (x - x.mean(0))))
    result = evaluate(model, DATA, out=tmp_path)
    assert "batch-dependent" in codes(result.flags)
    alone = torch.cat([model(image[None]) for image in result.adversarial])
    assert (alone.argmax(1) == Y).equal(result.robust)
    found = epsball.verify(tmp_path, model)
    assert found.ok and 0 < found.robust_accuracy == result.robust_accuracy < 1


def test_a_model_that_writes_to_its_input_does_not_corrupt_the_run():
    model = Around(MODEL, lambda model, x: model(x.mul_(2).div(2)))
    assert evaluate(model, DATA).adversarial.equal(evaluate(MODEL, DATA).adversarial)


def _with_memory_for(images, error):
    def call(model, x):
        if len(x) > images:
            raise error
        return model(x)

    return Around(MODEL, call)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        MemoryError(),
    ],
)
@pytest.mark.parametrize("images", [1, 5])
def test_running_out_of_memory_splits_the_batch(error, images):
    attacks = ["bim", *QUICK_ATTACKS]
    result = evaluate(_with_memory_for(images, error), DATA, attacks=attacks, n=12)
    assert "out-of-memory" in codes(result.notes)
    assert result.record.environment.batch_size <= images
    assert result.robust.equal(evaluate(MODEL, DATA, attacks=attacks, n=12).robust)


def test_no_memory_for_one_image_is_an_error():
    with pytest.raises(EpsballError, match="out of memory on one image"):
        evaluate(_with_memory_for(0, MemoryError()), DATA)
