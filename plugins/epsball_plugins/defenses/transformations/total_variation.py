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
    |mask (u - x)|^2 / 2 + weight TV(u), with isotropic TV.
    """

    weight: Positive = 0.03
    drop: Annotated[Share, Field(lt=1)] = 0.5
    steps: Count = 20

    @property
    def random(self) -> bool:  # type: ignore[override]
        return self.drop > 0

    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        mask = self._mask(x, generator)
        x = x.contiguous()
        pull, damping = PRIMAL_STEP * mask * x, 1 / (1 + PRIMAL_STEP * mask)
        u = _filled(x, mask).contiguous()
        ahead, down, across = u.clone(), torch.zeros_like(u), torch.zeros_like(u)
        # The dual variables are kept in units of `weight`, so that they live in the unit disc.
        rise, fall = 1 / (8 * PRIMAL_STEP * self.weight), PRIMAL_STEP * self.weight
        for _ in range(self.steps):
            down[..., :-1, :].add_(ahead.diff(dim=2), alpha=rise)
            across[..., :-1].add_(ahead.diff(dim=3), alpha=rise)
            shrink = (down * down).addcmul_(across, across).clamp_min_(1).rsqrt_()
            new = torch.add(u, down.mul_(shrink) + across.mul_(shrink), alpha=fall)
            new[..., 1:, :].sub_(down[..., :-1, :], alpha=fall)
            new[..., 1:].sub_(across[..., :-1], alpha=fall)
            new.add_(pull).mul_(damping)
            ahead, u = u.lerp_(new, 2), new
        return u.clamp_(0, 1)

    def stand_in(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """A linear filling of the same mask, a little blurred."""
        filled = _filled(x, self._mask(x, generator))
        return filled.lerp(_window_sums(filled) / 9, 0.5)

    def _mask(self, x: Tensor, generator: torch.Generator) -> Tensor:
        need_pictures(x)
        return x.new_empty(len(x), 1, *x.shape[2:]).bernoulli_(1 - self.drop, generator=generator)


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
