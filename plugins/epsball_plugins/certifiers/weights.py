"""Linear functions of one node, one a row, as the backward pass of CROWN carries them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Size, Tensor

from epsball_plugins.certifiers.graph.affine import Affine, Convolution, Linear, Scale
from epsball_plugins.certifiers.spreading import spreader


class Window(NamedTuple):
    """Where in an image each row's weights lie. They are zero everywhere else."""

    top: Tensor
    left: Tensor


@dataclass
class Kept:
    """What batches of rows share. Each entry holds its source, so that no id is used again."""

    tables: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    spreaders: dict[tuple[Convolution, Size], Callable[[Tensor], Tensor]] = field(
        default_factory=dict
    )


@dataclass(frozen=True)
class Weights:
    """A unit of a convolution reads a small window, so its rows hold only that window.

    Images are stored with their channels last, which makes each pixel one run of memory.
    """

    values: Tensor
    examples: Tensor
    """The example that each row belongs to."""
    shape: Size
    """Of the node."""
    kept: Kept
    window: Window | None = None

    @classmethod
    def picking(
        cls, examples: Tensor, units: Tensor, signs: Tensor, shape: Size, kept: Kept
    ) -> Weights:
        """Each row is plus or minus one unit, by its number in the flattened node."""
        window, held = None, shape
        if len(shape) == 3:
            window = Window(units // shape[2] % shape[1], units % shape[2])
            units, held = units // (shape[1] * shape[2]), Size([shape[0], 1, 1])
        values = signs.new_zeros(len(units), held.numel())
        values.scatter_(1, units[:, None], signs[:, None])
        return cls(values.view(-1, *held), examples, shape, kept, window)

    def holding(self, values: Tensor) -> Weights:
        other = replace(self, values=values)
        if "_places" in vars(self):
            vars(other)["_places"] = self._places
        return other

    def take(self, table: Tensor) -> Tensor:
        """The entries of `table`, which has one row an example, that line up with the weights."""
        if table.ndim != 4:
            return table.index_select(0, self.examples)
        if id(table) not in self.kept.tables:
            self.kept.tables[id(table)] = table, table.permute(0, 2, 3, 1).contiguous()
        pixels = self.kept.tables[id(table)][1]
        if self.window is None:
            return pixels.index_select(0, self.examples).permute(0, 3, 1, 2)
        taken = pixels.flatten(0, 2).squeeze(1).index_select(0, self._places.flatten())
        return taken.view(*self._places.shape, -1).permute(0, 3, 1, 2)

    def take_shared(self, constant: Tensor) -> Tensor:
        """Likewise, for a constant that broadcasts against one example."""
        if self.window is None or constant.shape[-2:].numel() == 1:
            return constant
        first = replace(self, examples=self.examples * 0, kept=Kept())
        return first.take(constant.expand(1, *self.shape))

    def dense(self) -> Weights:
        if self.window is None:
            return self
        rows, (channels, height, width) = len(self.values), self.shape
        starts = torch.arange(rows, device=self.examples.device) - self.examples
        places = self._places + (starts * height * width)[:, None, None]
        pixels = self.values.new_zeros(rows * height * width, channels)
        pixels.index_add_(0, places.flatten(), self.values.permute(0, 2, 3, 1).flatten(0, 2))
        values = pixels.view(rows, height, width, channels).permute(0, 3, 1, 2)
        return replace(self, values=values, window=None)

    def through(self, operation: Affine, shape: Size) -> Weights:
        """The same functions of the operation's input, which has `shape`, less its shift."""
        if isinstance(operation, Scale):
            return self.holding(self.values * self.take_shared(operation.factor))
        if isinstance(operation, Convolution):
            return self._unconvolved(operation, shape)
        values = self.dense().values
        if isinstance(operation, Linear):
            live = values.any(0).nonzero()[:, 0]  # A ReLU that is off has left a zero column.
            if 2 * len(live) < values.shape[1]:
                values, operation = values[:, live], Linear(operation.weight[live], None)
        return self.on(operation.transpose(values, shape))

    def on(self, values: Tensor) -> Weights:
        """Dense weights on another node."""
        if values.ndim == 4:
            values = values.contiguous(memory_format=torch.channels_last)
        return Weights(values, self.examples, values.shape[1:], self.kept)

    def __add__(self, other: Weights) -> Weights:
        small, large = sorted((self, other), key=lambda weights: weights.values.numel())
        if small.window and large.window:
            down, across = (a - b for a, b in zip(small.window, large.window, strict=True))
            top, left, (height, width) = int(down[0]), int(across[0]), small.values.shape[2:]
            values = large.values.clone()
            part = values[:, :, max(0, top) : top + height, max(0, left) : left + width]
            aligned = min(top, left) >= 0 and ((down == top) & (across == left)).all()
            if aligned and part.shape == small.values.shape:
                part += small.values
                return large.holding(values)
        return self.on(self.dense().values + other.dense().values)

    def _unconvolved(self, conv: Convolution, shape: Size) -> Weights:
        if (key := (conv, self.values.shape[1:])) not in self.kept.spreaders:
            self.kept.spreaders[key] = spreader(*key)
        values = self.kept.spreaders[key](self.values)
        if self.window is None:
            (top, left), (height, width) = conv.padding, values.shape[2:]
            edges = -left, shape[2] + left - width, -top, shape[1] + top - height
            return self.on(torch.nn.functional.pad(values, edges))
        corner = zip(self.window, conv.stride, conv.padding, strict=True)
        window = Window(*(place * stride - padding for place, stride, padding in corner))
        moved = replace(self, values=values, shape=shape, window=window)
        down, across = moved._axes()
        rows = ((down >= 0) & (down < shape[1])).to(values.dtype)
        values.mul_((rows * ((across >= 0) & (across < shape[2])).to(values.dtype))[:, None])
        return moved.dense() if values.shape[2:].numel() >= shape[1:].numel() else moved

    def _axes(self) -> tuple[Tensor, Tensor]:
        assert self.window is not None
        down, across = (
            corner[:, None] + torch.arange(size, device=corner.device)
            for corner, size in zip(self.window, self.values.shape[2:], strict=True)
        )
        return down[:, :, None], across[:, None, :]

    @cached_property
    def _places(self) -> Tensor:
        """Each weight's pixel, counted over all examples. Outside the image the weight is 0."""
        (_, height, width), (down, across) = self.shape, self._axes()
        rows = self.examples[:, None, None] * height + down.clamp(0, height - 1)
        return rows * width + across.clamp(0, width - 1)


def flat(values: Tensor) -> Tensor:
    """One row each, in the order that they are stored."""
    return (values.permute(0, 2, 3, 1) if values.ndim == 4 else values).flatten(1)


def dot(values: Tensor, others: Tensor) -> Tensor:
    """Of each row with the same row of `others`, or with `others` as a whole if that is shared."""
    if others.shape != values.shape:
        return flat(values) @ flat(others.expand(1, *values.shape[1:]))[0]
    return (flat(values)[:, None] @ flat(others)[:, :, None])[:, 0, 0]
