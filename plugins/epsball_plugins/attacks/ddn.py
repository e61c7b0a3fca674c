"""Decoupled direction and norm (Rony et al. 2019)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from epsball import (
    GOALS,
    Attack,
    Count,
    Positive,
    Region,
    Search,
    Share,
    Slope,
    StepRule,
    Watch,
    per_row,
)
from epsball_plugins.attacks.losses import smooth_loss
from epsball_plugins.attacks.planes import across_boundary
from epsball_plugins.attacks.steps import annealed, over

FIRST_RADIUS = 1.0


class OnSphere(StepRule):
    """The gradient turns the perturbation. Its length only follows success and failure."""

    def __init__(self, radius: Tensor, attack: "DecoupledNorm", watch: Watch) -> None:
        self.radius, self.attack, self.watch = radius, attack, watch

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        attack, measure = self.attack, region.threat.norm.measure
        size = annealed(attack.step_size, attack.step_size / 100, number / attack.steps)
        delta = (point - region.x).add_(over(slope.gradient, measure(slope.gradient)), alpha=size)
        self.radius *= torch.where(self.watch.broken, 1 - attack.gamma, 1 + attack.gamma)
        self.radius.clamp_max_(point[0].numel() ** 0.5)
        scale = self.radius / measure(delta).clamp_min_(1e-12)
        return region.x.addcmul(delta, per_row(scale, delta)).clamp_(0, 1)


@dataclass(frozen=True)
class DecoupledNorm(Attack):
    """Steps on a sphere that shrinks after a break and grows otherwise (Rony et al. 2019)."""

    norms = ("L2",)
    goals = GOALS
    minimum_norm = True
    paper = "arxiv.org/abs/1811.09600"
    steps: Count = 100
    step_size: Positive = 1
    gamma: Share = 0.05
    start: Literal["boundary", "clean"] = "boundary"

    def run(self, search: Search) -> None:
        start = across_boundary(search) if self.start == "boundary" else search.x
        radius = search.threat.norm.measure(start - search.x)
        watch = search.watch()
        rule = OnSphere(radius.masked_fill(radius == 0, FIRST_RADIUS), self, watch)
        search.ascend(smooth_loss(search), start, rule, self.steps, watch=watch)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps
