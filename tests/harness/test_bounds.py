"""Results stay in the ball and the box, at their edges too."""

import pytest
import torch
from torch import nn

import epsball
from builtin_attacks import QUICK_ATTACKS
from specimens import Around, evaluate, idle, labelled, linear, pictures

NORMS = pytest.mark.parametrize("norm", ["Linf", "L2"])
EVERY_ATTACK = pytest.mark.parametrize("attack", QUICK_ATTACKS)


@NORMS
@EVERY_ATTACK
def test_eps_zero_changes_nothing(attack, norm):
    x, y = labelled(model := linear(), 6)
    y[0] = (y[0] + 1) % 4
    result = evaluate(model, (x, y), attacks=attack, norm=norm, eps=0)
    assert result.adversarial.view(torch.int32).equal(x.view(torch.int32))
    assert result.robust_accuracy == result.clean_accuracy == 5 / 6


@NORMS
@EVERY_ATTACK
@pytest.mark.parametrize("shape", [(3, 8, 40), (1, 16, 24)])
def test_black_and_white_images_of_odd_shapes_are_broken_inside_the_box(attack, norm, shape):
    model = linear(shape=shape)
    x = torch.cat([torch.zeros(1, *shape), torch.ones(1, *shape), pictures(6, shape)])
    eps = 0.5 if norm == "Linf" else 10
    result = evaluate(model, (x, model(x).argmax(1)), attacks=attack, norm=norm, eps=eps)
    assert result.robust_accuracy < 1
    assert result.adversarial.min() >= 0 and result.adversarial.max() <= 1
    offsets = (result.adversarial.double() - x.double()).flatten(1)
    assert offsets.norm(p=torch.inf if norm == "Linf" else 2, dim=1).max() <= eps


def _levels():
    """Each 8-bit level as an image, and a model that breaks on a move of nearly 8/255."""
    levels = torch.arange(256.0) / 255
    x = levels.view(-1, 1, 1, 1).repeat(1, 1, 1, 2)

    def gap(_, x):
        moved = (x[:, 0, 0, 0] - x[:, 0, 0, 1]).abs()
        return torch.stack([0.9999 * 8 / 255 - moved, torch.zeros_like(moved)], 1)

    return Around(nn.Identity(), gap), (x, torch.zeros(256, dtype=torch.long))


def _move(share):
    def attack(model, x, y, threat):
        step = torch.where(x < 0.5, 1, -1) * torch.tensor([share * threat.eps, 0])
        return x + step

    return attack


def test_float32_rounding_never_discards_a_break():
    model, (x, y) = _levels()
    proposed = _move(1)(model, x, y, epsball.Threat("Linf", "8/255"))
    assert (proposed.double() - x.double()).abs().max() > 8 / 255
    result = evaluate(model, (x, y), attacks=_move(1), eps="8/255")
    assert (result.clean_accuracy, result.robust_accuracy) == (1, 0)
    assert (result.adversarial.double() - x.double()).abs().max() <= 8 / 255


def test_a_thousandth_over_budget_is_not_rounding():
    with pytest.raises(epsball.PluginError, match="over budget"):
        evaluate(*_levels(), attacks=_move(1.001), eps="8/255")


@pytest.mark.parametrize("survivors", [0, 1])
def test_a_run_finishes_when_a_stage_leaves_one_example_or_none(survivors):
    x, y = labelled(model := linear())
    seen = []

    def spare(model, x, y, threat):
        candidates = torch.where(model(1 - x).argmax(1).ne(y).view(-1, 1, 1, 1), 1 - x, x)
        candidates[:survivors] = x[:survivors]
        return candidates

    def count(model, x, y, threat):
        seen.append(len(x))
        return x

    result = evaluate(model, (x, y), attacks=[spare, count, *QUICK_ATTACKS], eps=1)
    assert seen == [1] * survivors
    assert result.robust_accuracy == 0


def test_a_run_finishes_when_nothing_is_correct():
    x, y = labelled(model := linear())
    result = evaluate(model, (x, (y + 1) % 4), attacks=[idle, *QUICK_ATTACKS])
    assert result.clean_accuracy == result.robust_accuracy == 0
