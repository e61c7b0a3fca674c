"""RayS (Chen and Gu 2020): a search over the corners of the Linf ball, from labels alone."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import GOALS, Attack, Count, Search, Watch

PRECISION = 0.002
"""As a share of eps: how exactly a radius is measured, and the least that a flip must gain."""


@dataclass(frozen=True)
class RayS(Attack):
    """Flips ever shorter runs of signs where that brings the boundary nearer (Chen and Gu 2020)."""

    norms = ("Linf",)
    goals = GOALS
    access = "labels"
    paper = "arxiv.org/abs/2006.12792"
    queries: Count = 10_000

    @torch.no_grad()
    def run(self, search: Search) -> None:
        watch, rays = Watch(search), _Rays(search)
        for _ in range(self.queries):
            radius, signs = rays.propose()
            point = torch.addcmul(watch.x.flatten(1), radius, signs).clamp_(0, 1).view_as(watch.x)
            labels = search.model(point, watch.rows)
            rays.settle(watch.goal.met(labels)[:, None], radius, signs)
            # A point beyond the ball is shown as one that has changed nothing.
            going = watch.see(point, labels.where(radius <= rays.eps, search.logits[watch.rows]))
            if going is not None:
                if not len(going):
                    return
                rays.keep(going)
        watch.finish()

    def query_budget(self) -> int:
        return self.queries


class _Rays:
    """Each row's boundary lies between `low` and `high` along its signs.

    A row bisects until the two meet, and then tries its next run, so every query serves all rows.
    """

    def __init__(self, search: Search) -> None:
        self.eps, self.signs = search.threat.eps, torch.ones_like(search.x).flatten(1)
        self.low = self.high = torch.ones_like(self.signs[:, :1])
        self.turn = torch.zeros_like(self.high, dtype=torch.long)
        values = self.signs.shape[1]
        self.places = torch.arange(values, device=self.signs.device)
        lengths = [-(-values // 2**level) for level in range((values - 1).bit_length() + 1)]
        runs = [(start, start + length) for length in lengths for start in range(0, values, length)]
        self.runs = self.places.new_tensor([(0, 0), *runs])

    def propose(self) -> tuple[Tensor, Tensor]:
        """The radius and the signs to try."""
        least = PRECISION * self.eps
        self.flipping = self.high - self.low <= least
        run = self.runs[self.turn[:, 0] % len(self.runs)] * self.flipping
        kept = (self.places < run[:, :1]) | (self.places >= run[:, 1:])
        radius = torch.where(self.flipping, self.high - least, (self.low + self.high) / 2)
        return radius.clamp_min_(self.eps), self.signs.where(kept, -self.signs)

    def settle(self, met: Tensor, radius: Tensor, signs: Tensor) -> None:
        self.signs, self.high = signs.where(met, self.signs), radius.where(met, self.high)
        # A flip that pays opens the interval again, to below eps so that eps itself is tried.
        after_flip = self.high.masked_fill(met, 0.9 * self.eps)
        self.low = after_flip.where(self.flipping, self.low.where(met, radius))
        self.turn += self.flipping

    def keep(self, rows: Tensor) -> None:
        for name in ("signs", "low", "high", "turn"):
            setattr(self, name, getattr(self, name)[rows])
