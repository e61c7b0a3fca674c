"""Linear functions of one node, one a row, as the backward pass of CROWN carries them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Size, Tensor
from torch.nn.functional import conv_transpose2d

from epsball_plugins.certifiers.graph.affine import Affine, Convolution, Scale

MATRIX_VALUES = 2**17
"""On a small window, a convolution is faster as a dense matrix of up to this size."""


class Window(NamedTuple):
    """Where in an image each row's weights lie. They are zero everywhere else."""

    top: Tensor
    left: Tensor


@dataclass(frozen=True)
class Weights:
    """A unit of a convolution reads a small window, so its rows hold only that window."""

    values: Tensor
    examples: Tensor
    """The example that each row belongs to."""
    shape: Size
    """Of the node."""
    window: Window | None = None
    kept: dict[object, tuple[object, Tensor]] = field(default_factory=dict)
    """Tables in the layout that suits windows, each beside what it was made from."""

    @classmethod
    def picking(
        cls,
        examples: Tensor,
        units: Tensor,
        signs: Tensor,
        shape: Size,
        kept: dict[object, tuple[object, Tensor]],
    ) -> Weights:
        """Each row is plus or minus one unit, by its number in the flattened node."""
        if len(shape) != 3:
            values = signs.new_zeros(len(units), shape.numel())
            values.scatter_(1, units[:, None], signs[:, None])
            return cls(values.view(-1, *shape), examples, shape)
        channel, top, left = torch.unravel_index(units, shape)
        values = signs.new_zeros(len(units), shape[0]).scatter_(1, channel[:, None], signs[:, None])
        return cls(values[:, :, None, None], examples, shape, Window(top, left), kept)

    def holding(self, values: Tensor) -> Weights:
        other = replace(self, values=values)
        if "_places" in vars(self):
            vars(other)["_places"] = self._places
        return other

    def take(self, table: Tensor) -> Tensor:
        """The entries of `table`, which has one row an example, that line up with the weights."""
        if self.window is None:
            return table.index_select(0, self.examples)
        if id(table) not in self.kept:
            self.kept[id(table)] = table, table.permute(0, 2, 3, 1).flatten(0, 2).contiguous()
        taken = self.kept[id(table)][1].index_select(0, self._places.flatten())
        return taken.view(*self._places.shape, -1).permute(0, 3, 1, 2)

    def take_shared(self, constant: Tensor) -> Tensor:
        """Likewise, for a constant that broadcasts against one example."""
        if self.window is None or constant.shape[-2:].numel() == 1:
            return constant
        first = replace(self, examples=self.examples * 0, kept={})
        return first.take(constant.expand(1, *self.shape))

    def dense(self) -> Weights:
        if self.window is None:
            return self
        channels, height, width = self.shape
        places = (self._places % (height * width)).flatten(1)[:, None].expand(-1, channels, -1)
        values = self.values.new_zeros(len(self.values), channels, height * width)
        values.scatter_add_(2, places, self.values.flatten(2))
        return Weights(values.view(-1, *self.shape), self.examples, self.shape)

    def through(self, operation: Affine, shape: Size) -> Weights:
        """The same functions of the operation's input, which has `shape`, less its shift."""
        if isinstance(operation, Scale):
            return self.holding(self.values * self.take_shared(operation.factor))
        if self.window is None or not isinstance(operation, Convolution):
            return Weights(operation.transpose(self.dense().values, shape), self.examples, shape)
        corner = zip(self.window, operation.stride, operation.padding, strict=True)
        window = Window(*(place * stride - padding for place, stride, padding in corner))
        moved = replace(self, values=self._spread(operation), shape=shape, window=window)
        down, across = moved._axes()
        inside = ((down >= 0) & (down < shape[1])) & ((across >= 0) & (across < shape[2]))
        moved.values.mul_(inside[:, None].to(moved.values.dtype))
        return moved.dense() if moved.values.shape[2:].numel() >= shape[1:].numel() else moved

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
        whole = self.dense()
        return whole.holding(whole.values + other.dense().values)

    def _spread(self, conv: Convolution) -> Tensor:
        """The transposed convolution of each window, with no padding cut off."""

        def spread(values: Tensor) -> Tensor:
            geometry = conv.stride, 0, 0, conv.groups, conv.dilation
            return conv_transpose2d(values, conv.weight, None, *geometry)

        channels, *sides = self.values.shape[1:]
        spans = zip(sides, conv.stride, conv.span, strict=True)
        after = [(side - 1) * stride + span for side, stride, span in spans]
        count, key = self.values[0].numel(), (id(conv), *sides)
        if count * after[0] * after[1] * conv.weight.shape[1] * conv.groups > MATRIX_VALUES:
            return spread(self.values)
        if key not in self.kept:
            eye = torch.eye(count, dtype=self.values.dtype, device=self.values.device)
            matrix = spread(eye.view(count, *sides, channels).permute(0, 3, 1, 2))
            self.kept[key] = conv, matrix.permute(0, 2, 3, 1).flatten(1)
        product = self.values.permute(0, 2, 3, 1).flatten(1) @ self.kept[key][1]
        return product.view(len(product), *after, -1).permute(0, 3, 1, 2)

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
