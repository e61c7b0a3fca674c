"""The sigma-zero attack (Cinà et al. 2025): descent on a smooth count of the changed values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import (
    GOALS,
    Attack,
    Count,
    Counting,
    Positive,
    Region,
    Search,
    Share,
    Slope,
    StepRule,
    Watch,
    per_row,
)
from epsball_plugins.attacks.losses import margin_loss
from epsball_plugins.attacks.steps import Adam, annealed, inward, over

THRESHOLD_RATE = 0.01


class Thresholded(Adam, StepRule):
    """After each step, changes below a threshold are undone. It rises after a break."""

    def __init__(self, x: Tensor, attack: "SigmaZero", watch: Watch) -> None:
        super().__init__(x)
        self.attack, self.watch = attack, watch
        self.threshold = x.new_full((len(x),), attack.threshold)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        attack, norm, broken = self.attack, region.threat.norm, self.watch.broken
        assert isinstance(norm, Counting)
        size = annealed(attack.step_size, attack.step_size / 10, number / attack.steps)
        delta = norm.units(point - region.x)
        # The slope of the mean of s / (s + sigma), where s is a unit's squared change.
        count = delta.div_(_squares(delta).add_(attack.sigma).square_()).view_as(point)
        gradient = inward(slope.gradient, point).mul_(per_row(~broken, point))
        gradient.sub_(count, alpha=2 * attack.sigma / delta.shape[2])
        gradient = over(gradient, gradient.flatten(1).abs().amax(1))
        moved = self.climb_(point.clone(), gradient, size, number).clamp_(0, 1)
        change = THRESHOLD_RATE * size
        self.threshold.add_(torch.where(broken, change, -change)).clamp_(0, 1)
        delta = norm.units(moved.sub_(region.x))
        squares = _squares(delta)
        least = self.threshold.square().mul_(delta.shape[1])
        delta *= torch.ge(squares, per_row(least, squares), out=squares)
        return delta.view_as(point).add_(region.x).clamp_(0, 1)


def _squares(units: Tensor) -> Tensor:
    squares = units.square()
    return squares.sum(1, keepdim=True) if units.shape[1] > 1 else squares


@dataclass(frozen=True)
class SigmaZero(Attack):
    """Adam on the margin plus a smooth count of changes, with a threshold (Cinà et al. 2025)."""

    norms = "L0", "L0-pixels"
    goals = GOALS
    minimum_norm = True
    paper = "arxiv.org/abs/2402.01879"
    steps: Count = 1000
    step_size: Positive = 1
    sigma: Positive = 0.001
    threshold: Share = 0.3

    def run(self, search: Search) -> None:
        watch = search.watch()
        rule = Thresholded(search.x, self, watch)
        search.ascend(margin_loss(search), search.x, rule, self.steps, watch=watch)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps
