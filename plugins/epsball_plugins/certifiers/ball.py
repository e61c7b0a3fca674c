"""The inputs that a certificate covers: a ball, cut to the box [0, 1]."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from epsball import Threat, fill_level
from epsball_plugins.certifiers.graph.affine import Box
from epsball_plugins.certifiers.graph.nonlinear import OWN_ROUNDING


@dataclass(frozen=True)
class Ball:
    x: Tensor
    threat: Threat

    def __getitem__(self, rows: Tensor | slice) -> "Ball":
        return Ball(self.x[rows], self.threat)

    @property
    def round(self) -> bool:
        return self.threat.norm == "L2"

    @property
    def eps(self) -> float:
        return self.threat.eps * (1 + OWN_ROUNDING)

    @cached_property
    def box(self) -> Box:
        return Box((self.x - self.eps).clamp_min(0), (self.x + self.eps).clamp_max(1))


def lowest(weights: Tensor, x: Tensor, box: Box, eps: float) -> Tensor:
    """The least of `weights . input` over a box, within `eps` of `x` in L2.

    Every tensor is flat, with one row a problem.
    """
    size, room = weights.abs(), (box.high - x).where(weights < 0, x - box.low)
    tiny = torch.finfo(weights.dtype).tiny ** 0.25
    # The best move is min(room, step * size). By duality, any step gives a true bound.
    amount = torch.full_like(size[:, 0], eps**2)
    with torch.no_grad():
        level = fill_level(size**2, (room / size.clamp_min(tiny)) ** 2, amount)
    step = level.sqrt().clamp_min(tiny)
    move = room.minimum(step[:, None] * size)
    length = (move**2).sum(1)
    gain = (size * move).sum(1) + (amount - length).clamp_min(0) / (2 * step)
    return (weights * x).sum(1) - gain.minimum(eps * size.norm(dim=1))
