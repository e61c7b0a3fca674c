"""Accuracy on the validation split, and the choice of an epoch from it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from epsball.ascent import Steepest, ascend
from epsball.goals import Untargeted
from epsball.records.training import Epoch
from epsball.threat.ball import Threat
from epsball.training.batch import InputGradient, under_attack

REACH = 5
"""The length of the validation attack's path, in units of eps."""
COLLAPSE = 0.2
"""The fall in robust accuracy that counts as a collapse (Wong et al. 2020)."""


class _Survivors:
    """Drops each example from the attack at its first mistake."""

    def __init__(self, goal: Untargeted) -> None:
        self.goal = goal

    def see(self, point: Tensor, logits: Tensor, /) -> Tensor:
        going = (~self.goal.met(logits)).nonzero().squeeze(1)
        self.goal = self.goal[going]
        return going


def count_correct(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, steps: int, generator: torch.Generator
) -> tuple[int, int]:
    """How many examples are correct as they are, and how many at every step of PGD too."""
    with under_attack(model):
        right = ~Untargeted(y).met(model(x))
        goal, region = Untargeted(y[right]), threat.around(x[right])
        if not len(region.x):
            return 0, 0
        objective = InputGradient(model, lambda logits, rows: goal[rows].loss(logits))
        rule = Steepest(threat.eps * min(1, REACH / steps))
        start = region.sample(generator)
        # One step more than asked, since an iterate is scored by the step that follows it.
        _, left = ascend(objective, region, start, rule, steps + 1, _Survivors(goal))
    return len(region.x), len(left)


def is_best(epoch: Epoch, best: Epoch, select: str) -> bool:
    """Whether `epoch` replaces `best`. The other accuracy breaks ties, and then the later wins."""

    def score(of: Epoch) -> tuple[float, ...]:
        both = of.robust_accuracy, of.clean_accuracy
        return {"robust": both, "clean": both[::-1], "last": ()}[select]

    return score(epoch) >= score(best)


def has_collapsed(robust_accuracy: float, earlier: Sequence[Epoch]) -> bool:
    return any(robust_accuracy <= epoch.robust_accuracy - COLLAPSE for epoch in earlier)
