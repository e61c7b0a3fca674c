"""Total-variation minimisation (Guo et al. 2018)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from epsball import Count, Positive, Share, Transformation
from epsball_plugins.defenses.transformations.pictures import need_pictures

PRIMAL_STEP = 0.5
"""The dual step is an eighth of its inverse, the most for which the method converges."""


@dataclass(frozen=True)
class TotalVariation(Transformation):
    """Drops pixels at random, and fills in a smooth image from the rest (Guo et al. 2018).

    For each channel it takes `steps` of Chambolle and Pock's method towards the u that minimises
    |mask (u - x)|^2 / 2 + weight TV(u), with isotropic TV. Attacks differentiate through them.
    """

    weight: Positive = 0.03
    drop: Annotated[Share, Field(lt=1)] = 0.5
    steps: Count = 20

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.drop > 0

    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        need_pictures(x)
        mask = x.new_empty(len(x), 1, *x.shape[2:]).bernoulli_(1 - self.drop, generator=generator)
        x = x.contiguous()
        pull, damping = PRIMAL_STEP * mask * x, 1 / (1 + PRIMAL_STEP * mask)
        ahead = u = _filled(x, mask)
        down = across = torch.zeros_like(u)
        # The dual variables are kept in units of `weight`, so that they live in the unit disc.
        rise, fall = 1 / (8 * PRIMAL_STEP * self.weight), PRIMAL_STEP * self.weight
        for _ in range(self.steps):
            down = down.add(pad(ahead.diff(dim=2), (0, 0, 0, 1)), alpha=rise)
            across = across.add(pad(ahead.diff(dim=3), (0, 1)), alpha=rise)
            shrink = (down * down).addcmul_(across, across).clamp_min(1).rsqrt_()
            down, across = down * shrink, across * shrink
            # The last row and column are zero, so rolling them to the front pads with zeros.
            flow = (down + across).sub_(down.roll(1, 2)).sub_(across.roll(1, 3))
            new = u.add(flow, alpha=fall).add_(pull) * damping
            ahead, u = u.lerp(new, 2), new
        return u.clamp(0, 1)


def _filled(x: Tensor, mask: Tensor) -> Tensor:
    """`x` with each dropped pixel set to the mean of its kept neighbours, or else of all kept."""
    kept, faint = x * mask, 1e-3
    overall = kept.sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True).clamp_min(1)
    around = (_window_sums(kept) + faint * overall) / (_window_sums(mask) + faint)
    return kept + (1 - mask) * around


def _window_sums(x: Tensor) -> Tensor:
    padded = pad(x, (1, 1, 1, 1))
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
