"""SimBA (Guo et al. 2019): tries both signs of one orthonormal direction after another."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from epsball import GOALS, Attack, Count, Positive, Search, assign
from epsball_plugins.attacks.starts import as_images


@dataclass(frozen=True)
class SimBA(Attack):
    """Keeps each step along a pixel or a cosine wave that the scores favour (Guo et al. 2019).

    `step_size` defaults to 0.2, or to an eighth of eps if that is less. The `dct` basis begins
    with the lowest `frequencies` along each side, and widens once it has used them all.
    """

    norms = ("L2",)
    goals = GOALS
    access = "scores"
    paper = "arxiv.org/abs/1905.07121"
    queries: Count = 10_000
    basis: Literal["dct", "pixel"] = "dct"
    step_size: Positive | None = None
    frequencies: Count = 28

    def run(self, search: Search) -> None:
        size = self.step_size or min(0.2, search.threat.eps / 8)
        watch, region, best = search.watch(), search.region, search.x.clone()
        highest = search.goal.loss(search.logits)
        tall, wide, down, across = self._directions(search, size)
        # Turn 2k tries direction k forwards, and turn 2k + 1 backwards.
        turn = torch.zeros_like(watch.rows)
        for _ in range(self.queries):
            columns, rows = tall[down[turn]], wide[across[turn]]
            trial = best.view(len(best), -1, len(wide)).addcmul(columns, rows)
            trial = region.project_(trial.view_as(best))
            logits = search.model(trial, watch.rows)
            loss = watch.goal.loss(logits)
            better = loss > highest
            assign(best, better, trial)
            highest, turn = loss.where(better, highest), ((turn | better) + 1) % len(down)
            if (going := watch.see(trial, logits)) is not None:
                if not len(going):
                    return
                best, highest, turn = best[going], highest[going], turn[going]
                region = region[going]
        watch.finish()

    def query_budget(self) -> int:
        return self.queries

    def _directions(self, search: Search, size: float) -> tuple[Tensor, ...]:
        """A direction is a column times a row. Returns all of each, and each turn's two."""
        x = search.x
        _, channels, height, width = as_images(x).shape
        tall = size * torch.block_diag(*[self._axis(height, x)] * channels)
        places = torch.arange(len(tall) * width, device=x.device)
        order = x.new_empty(len(places)).uniform_(generator=search.generator)
        if self.basis == "dct":
            highest = torch.maximum(places // width % height, places % width)
            order += highest.clamp_min(self.frequencies - 1)
        places = order.argsort().repeat_interleave(2)
        down = places // width
        down[1::2] += len(tall)
        signed = torch.cat([tall, -tall])
        return signed[:, :, None], self._axis(width, x)[:, None], down, places % width

    def _axis(self, length: int, like: Tensor) -> Tensor:
        """An orthonormal basis along one side of the image, one vector a row."""
        if self.basis == "pixel":
            return torch.eye(length, dtype=like.dtype, device=like.device)
        steps = torch.arange(length, dtype=like.dtype, device=like.device)
        return normalize(torch.cos(math.pi / length * steps[:, None] * (steps + 0.5)), dim=1)
