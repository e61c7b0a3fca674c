"""The suite's step rules. Steps shrink along a cosine while the softness decays."""

import math

import torch
from torch import Tensor

from epsball import Region, Search, Slope, StepRule, per_row
from epsball_plugins.attacks.steps import towards
from epsball_plugins.suites.standard.schedule import Kind
from epsball_plugins.suites.standard.softening import Softener

FINAL_SOFTNESS = 0.002
SHRINK, GROW = 0.4, 1.5
L2_MOMENTUM = 0.3
RANDOM_MOMENTUM = 0.7
L0_SOFTNESS = 3
"""In L0 a value jumps across the box, so the units are blurred this many times as much."""
L1_MOMENTUM = 0.5
AVERAGING = 0.5
REACH = {1: 4, 0: 12}
"""By the norm's order: how far along the mean gradient the projected point lies."""


class Annealed(StepRule):
    """`size` is the first step, in units of eps."""

    def __init__(self, steps: int, size: float, softness: float, softener: Softener) -> None:
        self.steps, self.size, self.softness, self.softener = steps, size, softness, softener
        self.memory: Tensor | None = None
        self._soften(0)

    def limit(self, number: int, region: Region) -> float | Tensor:
        """The longest step at `number`. It also sets the softness of the next gradient."""
        self._soften((number + 1) / self.steps)
        return self.size * region.radius * (1 + math.cos(math.pi * number / self.steps)) / 2

    def share(self, number: int, region: Region) -> float | Tensor:
        """`limit`, in units of eps."""
        return self.limit(number, region) / region.radius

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
            self.sizes = torch.zeros_like(point).add_(limit)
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
        return region.project_(_moved(point, norm.steepest(gradient), limit).clamp_(0, 1))


class OverNoise(WithMomentum):
    """For a random model, whose gradient's sign flips by chance."""

    momentum = RANDOM_MOMENTUM


class Shifting(Annealed):
    """Steps along the gradient, so that the L1 projection shifts budget to the steepest values."""

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        direction = towards(slope.gradient, point)
        if self.memory is not None:
            direction.lerp_(self.memory, L1_MOMENTUM)
        self.memory, size = direction, self.share(number, region) * _at_most(region.radius, 2)
        return region.project_(_moved(point, direction, size))


class Averaging(Annealed):
    """Projects a running mean of gradients, in which a value left out can earn its way back."""

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        rate, direction = AVERAGING * self.share(number, region), towards(slope.gradient, region.x)
        self.memory = direction if self.memory is None else self.memory.lerp_(direction, rate)
        reach = REACH[int(region.threat.norm.order)] * _at_most(region.radius / 2 + 0.01, 1)
        return region.project_(_moved(region.x, self.memory, reach))


def _moved(point: Tensor, direction: Tensor, size: float | Tensor) -> Tensor:
    if isinstance(size, Tensor):
        return torch.addcmul(point, direction, size)
    return torch.add(point, direction, alpha=size)


def _at_most(size: float | Tensor, most: float) -> float | Tensor:
    return size.clamp_max(most) if isinstance(size, Tensor) else min(size, most)


def rule_for(search: Search, kind: Kind, steps: int, softener: Softener) -> Annealed:
    norm, random = search.threat.norm, search.model.random
    rule: type[Annealed]
    if norm.order < 2:
        rule = Shifting if norm == "L1" and kind.size <= 1 and not random else Averaging
    else:
        rule = OverNoise if random else PerPixel if norm == "Linf" else WithMomentum
    return rule(steps, kind.size, kind.softness * (1 if norm.order else L0_SOFTNESS), softener)
