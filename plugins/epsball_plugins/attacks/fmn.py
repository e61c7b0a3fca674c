"""The fast minimum-norm attack (Pintor et al. 2021)."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from epsball import (
    GOALS,
    NORMS,
    Attack,
    Count,
    Positive,
    Region,
    Search,
    Share,
    Slope,
    StepRule,
    Watch,
)
from epsball_plugins.attacks.losses import margin_loss
from epsball_plugins.attacks.planes import across_boundary
from epsball_plugins.attacks.steps import annealed, over

LAST_GAMMA = 0.001


class InMovingBall(StepRule):
    """Projected steps in a ball that shrinks after a break and grows otherwise."""

    def __init__(self, start: Tensor, attack: "FastMinimumNorm", watch: Watch) -> None:
        self.attack, self.watch = attack, watch
        self.radius = start.new_ones(len(start))
        self.closest = torch.full_like(self.radius, torch.inf)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        attack, watch, norm = self.attack, self.watch, region.threat.norm
        size = annealed(attack.step_size, attack.step_size / 100, number / attack.steps)
        gamma = annealed(attack.gamma, LAST_GAMMA, number / attack.steps)
        self.closest = torch.minimum(self.closest, watch.distance.where(watch.broken, torch.inf))
        if norm.order:
            smaller, larger = self.radius * (1 - gamma), self.radius * (1 + gamma)
            # Until the first break, the radius aims just beyond the linearised boundary.
            ahead = watch.margin / norm.dual(slope.gradient).clamp_min_(1e-12)
            aimed = ahead.add_(watch.distance).mul_(1 + gamma)
            larger = torch.where(self.closest < torch.inf, larger, aimed)
            smaller = smaller if number else watch.distance * (1 - gamma)
        else:
            change = (self.radius * gamma).floor_().clamp_min_(1)
            smaller, larger = self.radius - change, self.radius + change
        radius = torch.where(watch.broken, torch.minimum(smaller, self.closest), larger)
        self.radius = radius.clamp_(0, point[0].numel()).to(point.dtype)
        direction = over(slope.gradient, slope.gradient.flatten(1).norm(dim=1))
        return norm.confine(region.x, point.add(direction, alpha=size), self.radius)


@dataclass(frozen=True)
class FastMinimumNorm(Attack):
    """Projected steps in a ball whose radius closes in on the boundary (Pintor et al. 2021)."""

    norms = NORMS
    goals = GOALS
    minimum_norm = True
    paper = "arxiv.org/abs/2102.12827"
    steps: Count = 100
    step_size: Positive = 1
    gamma: Share = 0.05
    start: Literal["boundary", "clean"] = "boundary"

    def run(self, search: Search) -> None:
        near = self.start == "boundary" and search.threat.norm.order
        start, watch = across_boundary(search) if near else search.x, search.watch()
        rule = InMovingBall(start, self, watch)
        search.ascend(margin_loss(search), start, rule, self.steps, watch=watch)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps
