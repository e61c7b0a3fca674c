"""The forms that data may take, and the refusal of data and budgets that make no sense."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import epsball
from epsball import EpsballError
from specimens import evaluate, labelled, linear

MODEL = linear()
X, Y = labelled(MODEL)


class Augmented(TensorDataset):
    def __getitem__(self, row):
        return X[row] * torch.rand(()), Y[row]


class Unfinished(epsball.Dataset):
    def load(self, split, n):
        raise FileNotFoundError("digits.npz")


class Missing(Unfinished):
    classes = 4


def never(model, x, y, threat):
    pytest.fail("an attack ran")


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [(-2, 2.7, "from -2 to 2.7.*unnormalised"), (0, 255, "from 0 to 255.*Divide them by 255")],
)
def test_pixels_outside_the_box_are_refused_with_the_range_and_the_fix(low, high, message):
    x = low + (high - low) * X.round()
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, (x, Y), attacks=never)


def test_a_bad_image_in_the_last_shard_is_refused_before_any_attack():
    x = X.clone()
    x[-1, 0, 0, 0] = torch.nan
    with pytest.raises(EpsballError, match="NaN"):
        evaluate(MODEL, (x, Y), attacks=never, shard_size=4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eps": 8}, "8/255"),
        ({"eps": -0.1}, "not negative"),
        ({"eps": float("nan")}, "finite"),
        ({"eps": "8/0"}, "not a number"),
        ({"eps": None}, "Give eps"),
        ({"n": 0}, "at least 1"),
        ({"n": 25}, "only 24"),
        ({"batch_size": 0}, "at least 1"),
        ({"seed": 0.5}, "whole number"),
        ({"clean_accuracy": 85}, "fraction"),
        ({"threshold": float("nan")}, "threshold must be finite"),
        ({"device": "gpu"}, "Unknown device"),
        ({"attacks": []}, "empty"),
        ({"attacks": "pgd", "suite": "autoattack"}, "not both"),
        ({"attacks": "pgd:steps=0"}, "steps"),
        ({"attacks": "pgd:steps"}, "option=value"),
        ({"attacks": "pgd:steps=1,steps=2"}, "twice"),
        ({"weights_key": "ema"}, "weights"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, (X, Y), **{"attacks": never} | settings)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, Y[:-1]), "24 images but 23 labels"),
        ((X[:0], Y[:0]), "no examples"),
        ((X, Y + 0.5), "whole numbers"),
        ((X, Y - 1), "whole numbers"),
        ((X, Y + 1), "go up to 4"),
        ((X, torch.eye(4)[Y]), "Multi-label"),
        ((X, ["cat"] * 24), "labels"),
        (((X * 255).long(), Y), "uint8"),
        (X, "a pair"),
        (DataLoader(TensorDataset(X, Y)), "DataLoader"),
        (TensorDataset(X), "pair"),
        ([(X[0], 0), (X[1, :, :3], 1), (X[2], 1)], "one array"),
        (Augmented(X, Y), "random augmentation"),
        (Unfinished(), "'unfinished' must declare its classes"),
        (Missing(), "'missing' failed to load.*digits.npz"),
        (None, "Name the data"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, data, attacks=never)


def test_every_form_of_the_same_data_gives_the_same_run():
    levels = (X * 255).to(torch.uint8)
    x = levels / 255
    forms = [
        (x.numpy(), Y.numpy().astype(np.uint8)),
        [x, Y.tolist()],
        (levels, Y[:, None]),
        (levels.permute(0, 2, 3, 1).numpy(), Y),
        (x.clone().requires_grad_(), Y),
        TensorDataset(x, Y),
        [(Image.fromarray(i[0].numpy()), int(y)) for i, y in zip(levels, Y, strict=True)],
    ]
    expected = evaluate(MODEL, (x, Y))
    assert 0 < expected.robust_accuracy < expected.clean_accuracy
    for form in forms:
        result = evaluate(MODEL, form)
        assert result.record.data.digest == expected.record.data.digest
        assert result.adversarial.equal(expected.adversarial)


def test_accuracies_are_fractions_of_all_the_examples():
    y = Y.clone()
    y[:6] = (y[:6] + 1) % 4
    result = evaluate(MODEL, (X, y), n=20)
    assert result.clean_accuracy == 14 / 20
    assert result.robust_accuracy == int(result.robust.sum()) / 20
    assert (result.verdicts[:6] == epsball.Verdict.MISCLASSIFIED).all()
    assert (result.distance[:6] == 0).all()
    assert result.distance.isinf().equal(result.robust)
    assert result.adversarial[result.robust].equal(X[:20][result.robust])
    low, high = result.interval
    assert low < result.robust_accuracy < high


def test_an_unregistered_data_set_cannot_borrow_a_name_and_is_stored_with_its_run(tmp_path):
    @dataclass(frozen=True)
    class Mnist(epsball.Dataset):
        classes = 4

        def load(self, split, n):
            return X, Y

    assert evaluate(MODEL, Mnist(), out=tmp_path).record.data.name is None
    assert epsball.verify(tmp_path, MODEL)
