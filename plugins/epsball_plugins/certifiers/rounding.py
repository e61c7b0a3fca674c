"""How far the model's floating-point arithmetic can take a node from its exact value."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from epsball_plugins.certifiers.graph.affine import Affine, Box, Linear
from epsball_plugins.certifiers.graph.nodes import Node
from epsball_plugins.certifiers.graph.nonlinear import OWN_ROUNDING, Smooth

AROUND_A_SUM = 16
"""Roundings apart from a sum's additions: its products, and the making of batch norm's factor."""
IN_A_CURVE = 32
"""A library's sigmoid, erf or exp is taken to be good to this many roundings."""
SOFTPLUS_JUMP = 3e-8
"""Softplus switches to the identity with a jump of at most this."""


@dataclass(frozen=True)
class Rounding:
    """The error is at most `of_sum * (size + |result|) + of_size * size + floor`.

    `size` is the sum of the absolute values of the terms. In any order of addition, a partial sum
    lies between the sums of the negative and of the positive terms, so it is at most
    (size + |result|) / 2, and each addition is off by at most one rounding of that (compare Higham,
    Accuracy and Stability of Numerical Algorithms, chapter 4).
    """

    of_sum: float
    of_size: float
    floor: float
    largest: float
    """A size from which the model may overflow."""

    @classmethod
    def of(cls, node: Node) -> Self:
        limits, operation = torch.finfo(node.dtype), node.operation
        unit = limits.eps / 2
        if isinstance(operation, Smooth):
            share = IN_A_CURVE * unit * max(1, operation.steepest) + OWN_ROUNDING
            return cls(share, 0, share + SOFTPLUS_JUMP, limits.max**0.25)
        terms = operation.terms if isinstance(operation, Affine) else 2
        if terms * unit > 0.25:
            return cls(1, 1, 1, 0)
        additions = terms * unit / (1 - (terms + AROUND_A_SUM) * unit) / 2
        flat = AROUND_A_SUM * unit * (1 + 2 * additions) + OWN_ROUNDING
        # A product that underflows may lose all of itself, and so may a subnormal factor.
        largest = limits.max**0.5
        return cls(additions, flat, 2 * terms * limits.tiny * largest, largest)

    def error(self, size: Tensor, result: Tensor) -> Tensor:
        return (size + result).mul_(self.of_sum).add_(size, alpha=self.of_size).add_(self.floor)

    def dense(self, layer: Linear, box: Box) -> tuple[Tensor, Tensor]:
        """The size and a tighter error for a fully connected layer, whose sums are the longest.

        Adding a zero is exact, and any other addition is off by at most half a unit in the last
        place of the largest partial sum.
        """
        low, high = replace(layer, bias=None).interval(
            Box(box.low.clamp_max(0), box.high.clamp_min(0))
        )
        if layer.bias is not None:
            low, high = low + layer.bias.clamp_max(0), high + layer.bias.clamp_min(0)
        size, largest = high - low, Box(low, high).magnitude()
        rounded = largest * (1 + 2 * self.of_sum + 2 * self.of_size) + self.floor
        power_of_two = rounded / torch.frexp(rounded).mantissa / 2
        share = ((box.magnitude() != 0).sum(1, True, dtype=size.dtype) + 1) / layer.terms
        return size, 2 * self.of_sum * share * power_of_two + self.of_size * size + self.floor
