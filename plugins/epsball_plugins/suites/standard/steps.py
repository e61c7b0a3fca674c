"""The suite's step rules. Steps shrink along a cosine while the softness decays."""

import math

import torch
from torch import Tensor

from epsball import Region, Search, Slope, StepRule, per_row
from epsball_plugins.suites.standard.softening import Softener

FINAL_SOFTNESS = 0.002
SHRINK, GROW = 0.4, 1.5
L2_MOMENTUM = 0.3
RANDOM_MOMENTUM = 0.7


class Annealed(StepRule):
    """`size` is the first step, in units of eps."""

    def __init__(self, steps: int, size: float, softness: float, softener: Softener) -> None:
        self.steps, self.size, self.softness, self.softener = steps, size, softness, softener
        self.memory: Tensor | None = None
        self._soften(0)

    def limit(self, number: int, region: Region) -> float:
        """The longest step at `number`. It also sets the softness of the next gradient."""
        self._soften((number + 1) / self.steps)
        return self.size * region.threat.eps * (1 + math.cos(math.pi * number / self.steps)) / 2

    def _soften(self, progress: float) -> None:
        # A short run has no time to use a sharp gradient, so it stops at a higher softness.
        floor = min(self.softness, FINAL_SOFTNESS * max(1, 20 / self.steps) ** 2)
        if self.softness:
            self.softener.softness.fill_(self.softness * (floor / self.softness) ** progress)


class PerPixel(Annealed):
    """Sign steps with a size for each value, which shrinks when the sign flips, as in Rprop.

    Most values of a good Linf perturbation lie on a face of the ball, and the rest on kinks of the
    network. One shared size either crawls to the former or jumps over the latter.
    """

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        limit, direction = self.limit(number, region), slope.gradient.sign()
        if self.memory is None:
            self.sizes = torch.full_like(point, limit)
        else:
            # GROW where the sign held or was zero, SHRINK where it flipped.
            factor = self.memory.mul_(direction).clamp_max_(0).mul_(GROW - SHRINK).add_(GROW)
            self.sizes.mul_(factor).clamp_max_(limit)
        self.memory = direction
        return region.project_(torch.addcmul(point, direction, self.sizes))


class WithMomentum(Annealed):
    """Steepest steps along a running mean of gradients."""

    momentum = L2_MOMENTUM

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        limit, norm, gradient = self.limit(number, region), region.threat.norm, slope.gradient
        if norm != "Linf":
            # A push against a wall of the box would only use up the step's length.
            gradient = gradient * (gradient.sign().add_(point).clamp_(0, 1) != point)
            gradient = norm.steepest(gradient)
        else:
            gradient = gradient / per_row(norm.dual(gradient).clamp_min(1e-30), gradient)
        if self.memory is not None:
            gradient.add_(self.memory, alpha=self.momentum)
        self.memory = gradient
        # The box first, so that the ball's projection leaves none of the budget outside it.
        return region.project_(torch.add(point, norm.steepest(gradient), alpha=limit).clamp_(0, 1))


class OverNoise(WithMomentum):
    """For a random model, whose gradient's sign flips by chance."""

    momentum = RANDOM_MOMENTUM


def rule_for(search: Search) -> type[Annealed]:
    if search.model.random:
        return OverNoise
    return PerPixel if search.threat.norm == "Linf" else WithMomentum
