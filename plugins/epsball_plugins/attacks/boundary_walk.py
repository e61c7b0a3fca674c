"""A search from labels alone in any norm, which learns the boundary's normal and follows it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import GOALS, NORMS, Attack, Count, Preparation, Search
from epsball_plugins.attacks.boundary import GROUP
from epsball_plugins.attacks.patterns import cell_sides, cell_signs
from epsball_plugins.attacks.starts import GUIDES
from epsball_plugins.attacks.walkers import ROUND_QUERIES, Walkers

WALKERS = 3, 27
"""The fewest and the most for an example. Between these there is one for each wrong class."""
FEWEST_ROUNDS = 12
"""For each walker, if all the queries went to the first ones."""
PATTERNS = 256
GROUP_VALUES = 2**23
"""Examples walk in groups whose probes hold about this many values at once."""


@dataclass(frozen=True)
class BoundaryWalk(Attack):
    """Learns the boundary's normal from labels alone, and steps along it within the ball.

    One walker sets out for each wrong class. The worse half is dropped until one is left.
    """

    norms = NORMS
    goals = GOALS
    access = "labels"
    queries: Count = 40_000

    def prepare(self, preparation: Preparation) -> Attack:
        return self.guided(preparation.examples(GUIDES)[0]) if preparation.targeted else self

    def guided(self, images: Tensor) -> Attack:
        """The same attack, whose walkers may also set out towards `images`."""
        return _Guided(self.queries, images[:GUIDES])

    @torch.no_grad()
    def run(self, search: Search) -> None:
        pool = self.landmarks(search)[: len(search) * (self.queries // 8 + 1)]
        labels, pool = search.model(pool), pool.flatten(1)
        width = min(max(search.goal.ways(search.model.classes), WALKERS[0]), WALKERS[1])
        queries = self.queries - math.ceil(len(pool) / len(search))
        width = max(1, min(width, queries // (FEWEST_ROUNDS * ROUND_QUERIES)))
        size = max(1, GROUP_VALUES // (width * GROUP * pool.shape[1]))
        for first in range(0, len(search), size):
            part = search[first : first + size]
            owners, starts = _starts(part, pool, labels, width)
            if len(owners.unique()) < len(part):
                search.flag("no-start", "boundary-walk found no input to start some examples from")
            if len(owners):
                Walkers(part[owners], owners, pool[starts]).go(width, queries)

    def query_budget(self) -> int:
        return self.queries

    def landmarks(self, search: Search) -> Tensor:
        """Inputs that may be of other classes: the examples, and patterns of every coarseness."""
        cells = cell_sides(search)
        count = PATTERNS // len(cells)
        shades = torch.linspace(-0.5, 1.5, count, device=search.x.device)[:, None]
        # The second pattern makes some of them mostly black, and others mostly white.
        patterns = [
            cell_signs(search, count, cell)
            + cell_signs(search, count, cell) * (shades - 0.5).abs()
            + shades
            for cell in cells
        ]
        noise = torch.stack(patterns, 1).clamp_(0, 1).view(-1, *search.x.shape[1:])
        return torch.cat([search.x[:GUIDES], noise.to(search.x.dtype)])


@dataclass(frozen=True)
class _Guided(BoundaryWalk):
    guides: Tensor | None = None

    def landmarks(self, search: Search) -> Tensor:
        assert self.guides is not None
        return torch.cat([self.guides.to(search.x), super().landmarks(search)])


def _starts(search: Search, pool: Tensor, labels: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Rows and their landmarks: the nearest that meet the goal, of as many classes as there are."""
    rows = torch.arange(len(search), device=pool.device)
    met = torch.stack([search.goal[row.expand(len(pool))].met(labels) for row in rows])
    costs = torch.cdist(search.x.flatten(1), pool).masked_fill_(~met, torch.inf)
    classes, owners, starts = labels.nan_to_num(0).argmax(1), [], []
    for _ in range(width):
        cost, nearest = costs.min(1)
        owners.append(rows[cost < torch.inf])
        starts.append(nearest[cost < torch.inf])
        costs += pool.shape[1] ** 0.5 * (classes == classes[nearest, None])
        costs[rows, nearest] = torch.inf
    return torch.cat(owners), torch.cat(starts)
