"""Parts of step rules that several attacks share."""

import math

import torch
from torch import Tensor

from epsball import per_row

BETAS = 0.9, 0.999
PROBE_VALUES = 2**20
"""About how many pixel values of probes a black-box attack holds at once."""


def annealed(first: float, last: float, progress: float) -> float:
    """From `first` to `last` along half a cosine, as `progress` goes from 0 to 1."""
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


def over(batch: Tensor, lengths: Tensor) -> Tensor:
    """Each row divided by its length. A row of zeros stays so."""
    return batch / per_row(lengths.clamp_min(1e-30), batch)


def inward(gradient: Tensor, point: Tensor) -> Tensor:
    """`gradient` without its pushes against a wall of the box, which would use up a step."""
    return gradient.sign().add_(point).clamp_(0, 1).sub_(point).sign_().abs_().mul_(gradient)


def towards(gradient: Tensor, point: Tensor) -> Tensor:
    """The way to step from `point` in L1 or L0: the `inward` gradient, with a largest size of 1."""
    gradient = inward(gradient, point)
    return over(gradient, gradient.flatten(1).abs().amax(1))


class Adam:
    """Adam's moments (Kingma and Ba 2015). A step rule inherits them, so that rows can leave."""

    def __init__(self, like: Tensor) -> None:
        self.mean, self.square = torch.zeros_like(like), torch.zeros_like(like)

    def climb_(self, values: Tensor, gradient: Tensor, size: float, number: int) -> Tensor:
        self.mean.lerp_(gradient, 1 - BETAS[0])
        self.square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        first, second = 1 - BETAS[0] ** (number + 1), math.sqrt(1 - BETAS[1] ** (number + 1))
        spread = self.square.sqrt().add_(1e-8 * second)
        return values.addcdiv_(self.mean, spread, value=size * second / first)
