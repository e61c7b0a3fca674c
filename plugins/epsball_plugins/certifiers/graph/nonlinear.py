"""Activations and max pooling, each with the lines that enclose it over a box."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Size, Tensor
from torch.nn.functional import max_pool2d

from epsball_plugins.certifiers.graph.affine import Box

OWN_ROUNDING = 1e-9
"""Covers the float64 arithmetic of the bounds themselves, in sums of up to millions of terms."""
GRID = 16
"""A smooth activation is compared with a line at the ends of this many equal pieces."""


class Lines(NamedTuple):
    """`slope * x + offset` lies below each output, and `upper_slope * x + upper_offset` above."""

    slope: Tensor
    offset: Tensor | None
    upper_slope: Tensor
    upper_offset: Tensor
    source: Tensor | None = None
    """Which entry of the flattened input each output's `x` is, where that is not its own."""


class Nonlinear(ABC):
    steepest: float
    """Its Lipschitz constant in L2."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def lines(self, box: Box) -> Lines: ...

    @abstractmethod
    def undecided(self, box: Box) -> Tensor:
        """The inputs whose tighter bounds would give tighter lines."""

    def interval(self, box: Box) -> Box:
        return Box(self(box.low), self(box.high))


class ReLU(Nonlinear):
    steepest = 1.0

    def __call__(self, x: Tensor) -> Tensor:
        return x.relu()

    def undecided(self, box: Box) -> Tensor:
        return (box.low < 0) & (box.high > 0)

    def lines(self, box: Box) -> Lines:
        low, high = box.low.clamp_max(0), box.high.clamp_min(0)
        chord = high / (high - low).clamp_min(torch.finfo(low.dtype).tiny)
        own = OWN_ROUNDING * (high - low) * (low * high < 0)
        return Lines((high > -low).to(low.dtype), None, chord, own - chord * low)


@dataclass(eq=False)
class Smooth(Nonlinear):
    """An activation that rises, or that falls to a `valley` and then rises.

    Its second derivative is at most `curvature` in size, except for a corner at 0.
    """

    function: Callable[[Tensor], Tensor]
    steepest: float
    curvature: float
    valley: float | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x)

    def undecided(self, box: Box) -> Tensor:
        return box.low < box.high

    def interval(self, box: Box) -> Box:
        if self.valley is None:
            return super().interval(box)
        lowest = torch.minimum(box.low.clamp_min(self.valley), box.high)
        return Box(self(lowest), torch.maximum(self(box.low), self(box.high)))

    def lines(self, box: Box) -> Lines:
        """Any slope gives a true line once it is moved clear of the curve, so several are tried."""
        piece = (box.high - box.low) / GRID
        steps = torch.arange(GRID + 1, device=piece.device).view(-1, *[1] * piece.ndim)
        x = torch.cat([box.low + steps * piece, box.low.clamp_min(0).minimum(box.high)[None]])
        y, middle = self(x), box.low + piece * (GRID / 2)
        run = piece.clamp_min(1e-12)
        from_low = (y[1 : GRID + 1] - y[0]) / (steps[1:] * run)
        from_high = (y[GRID] - y[:GRID]) / ((GRID - steps[:GRID]) * run)
        tangent = (y[GRID // 2 + 1] - y[GRID // 2 - 1]) / (2 * run)
        between = self.curvature * piece**2 / 8
        found = []
        for sign, level in zip((-1, 1), self.interval(box), strict=True):
            best, offset = torch.zeros_like(level), sign * level
            for slope in (sign * tangent, (sign * from_low).amax(0), (sign * from_high).amin(0)):
                slope = slope.clamp(-self.steepest, self.steepest)
                clear = (sign * y - slope * x).amax(0) + between
                better = slope * middle + clear < best * middle + offset
                best, offset = slope.where(better, best), clear.where(better, offset)
            found += [sign * best, sign * offset]
        return Lines(*found)


@dataclass(eq=False)
class MaxPool(Nonlinear):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    ceil_mode: bool
    before: Size
    after: Size
    device: torch.device

    def __post_init__(self) -> None:
        axes = zip(self.kernel, self.dilation, self.stride, strict=True)
        down, across = (min(k, -(-((k - 1) * d + 1) // s)) for k, d, s in axes)
        self.steepest = (down * across) ** 0.5  # That many windows can share one entry.

    def __call__(self, x: Tensor) -> Tensor:
        geometry = self.kernel, self.stride, self.padding, self.dilation, self.ceil_mode
        return max_pool2d(x, *geometry)

    def undecided(self, box: Box) -> Tensor:
        floor = self(box.low)[..., None]
        contending = (self._windows(box.high) >= floor) & (self._table >= 0)
        contending &= contending.sum(-1, keepdim=True) > 1
        counts = box.low.new_zeros(len(floor), self.before.numel())
        counts.index_add_(1, self._table.clamp_min(0).flatten(), contending.flatten(1).to(counts))
        return (counts > 0).view_as(box.low)

    def lines(self, box: Box) -> Lines:
        """The maximum is at least its likeliest entry x, and at most `rest + relu(x - rest)`."""
        low, place = self._windows(box.low).max(-1, keepdim=True)
        highs = self._windows(box.high)
        rest = highs.scatter(-1, place, -torch.inf).amax(-1, keepdim=True).maximum(low)
        excess = ReLU().lines(Box(low - rest, highs.gather(-1, place) - rest))
        above = rest * (1 - excess.upper_slope) + excess.upper_offset + OWN_ROUNDING * rest.abs()
        source = self._table.expand_as(highs).gather(-1, place)[..., 0].clamp_min(0)
        ones = torch.ones_like(above[..., 0])
        return Lines(ones, None, excess.upper_slope[..., 0], above[..., 0], source)

    def _windows(self, x: Tensor) -> Tensor:
        return torch.cat([x.flatten(1), x.new_full((len(x), 1), -torch.inf)], 1)[:, self._table]

    @cached_property
    def _table(self) -> Tensor:
        """For each output, the entries of the flattened input in its window; -1 for padding."""
        channels, height, width = self.before
        down, across = (
            torch.arange(self.after[1 + axis], device=self.device)[:, None] * self.stride[axis]
            + torch.arange(self.kernel[axis], device=self.device) * self.dilation[axis]
            - self.padding[axis]
            for axis in (0, 1)
        )
        down, across = down[:, None, :, None], across[None, :, None, :]
        inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
        planes = torch.arange(channels, device=self.device).view(-1, 1, 1, 1, 1) * height * width
        return (planes + down * width + across).masked_fill(~inside, -1).flatten(3)
