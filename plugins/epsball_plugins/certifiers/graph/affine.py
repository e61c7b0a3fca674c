"""The affine operations of a graph. Every tensor has one row an example."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Size, Tensor
from torch.nn.functional import conv2d, conv_transpose2d, linear


class Box(NamedTuple):
    low: Tensor
    high: Tensor

    def magnitude(self) -> Tensor:
        return torch.maximum(-self.low, self.high)

    def within(self, other: Box) -> Box:
        return Box(torch.maximum(self.low, other.low), torch.minimum(self.high, other.high))


class Affine(ABC):
    """A linear map and a shift."""

    exact: ClassVar[bool] = False
    """Whether it only moves values, and so adds no rounding."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        """Rows of weights on the output, as weights on an input of `shape`."""

    @property
    def shift(self) -> Tensor | None:
        """It broadcasts against one example's output."""
        return None

    @property
    def terms(self) -> int:
        """The most numbers that it adds up for one output."""
        return 1

    @property
    def absolute(self) -> Affine:
        """The linear map alone, with the absolute value of each weight."""
        return self

    def size(self, magnitude: Tensor) -> Tensor:
        """The most that the absolute values of an output's terms can add up to."""
        spread = self.absolute(magnitude)
        return spread if self.shift is None else spread + self.shift.abs()

    def interval(self, box: Box) -> Box:
        if self.absolute is self:
            return Box(self(box.low), self(box.high))
        radius = (box.high - box.low) / 2
        centre, radius = self(box.low + radius), self.absolute(radius)
        return Box(centre - radius, centre + radius)


@dataclass(eq=False)
class Linear(Affine):
    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        return weights @ self.weight

    @property
    def shift(self) -> Tensor | None:
        return self.bias

    @property
    def terms(self) -> int:
        return self.weight[0].numel() + 1

    @cached_property
    def absolute(self) -> Affine:
        return replace(self, weight=self.weight.abs(), bias=None)


@dataclass(eq=False)
class Convolution(Linear):
    """In two dimensions, with zero padding."""

    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int

    def __call__(self, x: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return conv2d(x, self.weight, self.bias, *geometry)

    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        unreached = [
            (shape[1 + axis] + 2 * self.padding[axis] - self.span[axis]) % self.stride[axis]
            for axis in (0, 1)
        ]
        geometry = self.stride, self.padding, unreached, self.groups, self.dilation
        return conv_transpose2d(weights, self.weight, None, *geometry)

    @property
    def shift(self) -> Tensor | None:
        return None if self.bias is None else self.bias[:, None, None]

    @property
    def span(self) -> list[int]:
        """The height and width that one output reads."""
        return [(k - 1) * d + 1 for k, d in zip(self.weight.shape[2:], self.dilation, strict=True)]


@dataclass(eq=False)
class Scale(Affine):
    """`factor * (x - centre) + offset`, entry by entry."""

    factor: Tensor
    offset: Tensor | None = None
    centre: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return x * self.factor if self.shift is None else torch.addcmul(self.shift, x, self.factor)

    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        return weights * self.factor

    @cached_property
    def shift(self) -> Tensor | None:
        if self.centre is None:
            return self.offset
        return (0 if self.offset is None else self.offset) - self.factor * self.centre

    @cached_property
    def absolute(self) -> Affine:
        return Scale(self.factor.abs())

    def size(self, magnitude: Tensor) -> Tensor:
        # The two parts of the shift may cancel, but their rounding does not.
        size = self.absolute(magnitude if self.centre is None else magnitude + self.centre.abs())
        return size if self.offset is None else size + self.offset.abs()


@dataclass(eq=False)
class Reshape(Affine):
    exact = True
    shape: Size

    def __call__(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self.shape)

    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        return weights.reshape(len(weights), *shape)


@dataclass(eq=False)
class Gather(Affine):
    """Each output is the entry of the flattened input at `index`, or `fill` where that is -1."""

    exact = True
    index: Tensor
    fill: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        moved = torch.cat([x.flatten(1), x.new_zeros(len(x), 1)], 1)[:, self.index]
        return moved if self.fill is None else moved + self.fill

    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        summed = weights.new_zeros(len(weights), shape.numel() + 1)
        summed = summed.index_add(1, self.index.flatten() + 1, weights.flatten(1))
        return summed[:, 1:].reshape(len(weights), *shape)

    @property
    def shift(self) -> Tensor | None:
        return self.fill

    @cached_property
    def absolute(self) -> Affine:
        return self if self.fill is None else Gather(self.index, None)


@dataclass(eq=False)
class Average(Affine):
    """A sum or a mean of at most `count` entries for each output."""

    function: Callable[[Tensor], Tensor]
    count: int

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x)

    def transpose(self, weights: Tensor, shape: Size) -> Tensor:
        with torch.enable_grad():
            x = weights.new_zeros(len(weights), *shape).requires_grad_()
            return torch.autograd.grad(self(x), x, weights, create_graph=weights.requires_grad)[0]

    @property
    def terms(self) -> int:
        return self.count


class Sum:
    """Two values of one shape, added."""

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def interval(self, first: Box, second: Box) -> Box:
        return Box(first.low + second.low, first.high + second.high)
