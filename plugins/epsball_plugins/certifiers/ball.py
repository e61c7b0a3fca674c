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
    size, amount = weights.abs(), x.new_full((len(x),), eps**2)
    room = (x - box.low).lerp(box.high - x, (weights < 0).to(x.dtype))
    tiny = torch.finfo(weights.dtype).tiny ** 0.25
    # The best move is min(room, step * size). By duality, any step gives a true bound.
    with torch.no_grad():
        step = eps / size.norm(dim=1).clamp_min(tiny)
        cut = ((step[:, None] * size - room).amax(1) > 0).nonzero()[:, 0]
        caps = (room[cut] / size[cut].clamp_min(tiny)).square()
        step[cut] = fill_level(size[cut].square(), caps, amount[cut]).sqrt()
        step = step.clamp_min(tiny)
    move = room.minimum(step[:, None] * size)
    gain: Tensor = (size * move).sum(1) + (amount - move.square().sum(1)).clamp_min(0) / (2 * step)
    return (weights * x).sum(1) - gain
