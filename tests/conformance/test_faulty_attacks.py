"""The referee and `check_attack` each catch an attack that cheats."""

import itertools
from dataclasses import dataclass

import pytest
import torch

import epsball
from epsball.testing import check_attack
from specimens import evaluate, labelled, linear, signed_step


def _step(x, threat, share):
    return x + share * threat.eps * threat.norm.steepest(torch.ones_like(x))


def over_budget(model, x, y, threat):
    return _step(x, threat, 1.001).clamp(0, 1)


def outside_the_box(model, x, y, threat):
    return _step(x, threat, 1)


def not_a_number(model, x, y, threat):
    candidates = x.clone()
    candidates[-1, 0, 0, 0] = torch.nan
    return candidates


def moves_at_eps_zero(model, x, y, threat):
    return torch.nextafter(x, torch.full_like(x, 0.5))


def overwrites_images(model, x, y, threat):
    return x.add_(threat.eps / 1000).clamp_(0, 1)


def overwrites_labels(model, x, y, threat):
    y += 1
    return x


def leaves_gradients_on(model, x, y, threat):
    return x.requires_grad_()


def leaves_train_mode(model, x, y, threat):
    model.train()
    return x


def remembers_calls(model, x, y, threat, calls=itertools.count()):  # noqa: B008
    return _step(x, threat, next(calls) % 2).clamp(0, 1)


def needs_square_images(model, x, y, threat):
    return (x + 0 * x.transpose(2, 3)).clamp(0, 1)


@dataclass(frozen=True)
class SubmitsOverBudget(epsball.Attack):
    def run(self, search):
        search.submit(over_budget(None, search.x, None, search.threat))


FOULS = [
    (over_budget, "over budget"),
    (SubmitsOverBudget(), "over budget"),
    (outside_the_box, "leaves the box"),
    (not_a_number, "NaN"),
]


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize(("attack", "rule"), FOULS)
def test_the_referee_stops_the_run_and_names_the_attack(attack, rule, norm):
    x, _ = labelled(model := linear())
    x = x * 0.5
    x[0, 0, 0, 0] = 1
    name = getattr(attack, "__name__", "submits-over-budget")
    with pytest.raises(epsball.PluginError, match=f"'{name}'.*{rule}"):
        evaluate(model, (x, model(x).argmax(1)), attacks=attack, norm=norm)


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize(
    ("attack", "rule"),
    [
        *FOULS,
        (moves_at_eps_zero, "at eps 0"),
        (overwrites_images, "changed its inputs"),
        (overwrites_labels, "changed its inputs"),
        (leaves_gradients_on, "changed its inputs"),
        (leaves_train_mode, "changed the model"),
        (remembers_calls, "does not repeat"),
        (needs_square_images, "RuntimeError"),
    ],
)
def test_the_check_names_the_rule_and_the_case(attack, rule, norm):
    with pytest.raises(AssertionError, match=rf"{rule}.*The case: Case\("):
        check_attack(attack, norms=[norm])


def test_an_honest_function_passes():
    check_attack(signed_step, examples=20)


def test_draws_from_the_global_generator_count_as_seeded():
    def noise(model, x, y, threat):
        return threat.project(x, torch.rand_like(x))

    check_attack(noise, examples=5)
