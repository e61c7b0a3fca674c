"""Sparse-RS (Croce et al. 2022): random search over which values go to a wall of the box."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import Counting, Search, Share, assign, per_row
from epsball_plugins.attacks.random_search import Moves, RandomSearch


@dataclass(frozen=True)
class SparseRandomSearch(RandomSearch):
    """Random search over which values to set to 0 or 1, from scores alone (Croce et al. 2022).

    `share` of the changes are drawn again at first. In L1 there are twice eps of them, scaled down
    to fit.
    """

    norms = "L0", "L0-pixels", "L1"
    paper = "arxiv.org/abs/2006.12834"
    share: Share = 0.3

    def moves(self, search: Search) -> Moves:
        return _Swaps(search)

    def size(self, iteration: int) -> float:
        return self.share * self.halved(iteration * 10_000 // self.queries)


class _Swaps(Moves):
    """A row's changes are slots, each with a place and the values to put there."""

    def __init__(self, search: Search) -> None:
        self.search, self.shape = search, search.x.shape[1:]
        norm, eps = search.threat.norm, search.threat.eps
        counts = isinstance(norm, Counting)
        self.x = (
            norm.units(search.x) if isinstance(norm, Counting) else search.x.flatten(1)[:, None]
        )
        self.slots = self._drawn(min(math.ceil(eps if counts else 2 * eps), self.x.shape[2]))
        self.best = self._image(self.slots)

    def propose(self, size: float, draw: list[float]) -> Tensor:
        count = self.slots.shape[2]
        fresh = self._drawn(min(max(round(size * count), 1), count))
        self.trial = self.slots.roll(int(draw[0] * count), 2)
        self.trial[:, :, : fresh.shape[2]] = fresh
        return self._image(self.trial)

    def settle(self, improved: Tensor) -> None:
        assign(self.slots, improved, self.trial)

    def keep(self, rows: Tensor) -> None:
        self.x, self.slots = self.x[rows], self.slots[rows]

    def _drawn(self, count: int) -> Tensor:
        """Uniform numbers: the first of each slot gives its place, and the others its values."""
        slots = self.x.new_empty(len(self.x), 1 + self.x.shape[1], count)
        return slots.uniform_(generator=self.search.generator)

    def _image(self, slots: Tensor) -> Tensor:
        units, threat = self.x.shape[2], self.search.threat
        places = (slots[:, :1] * units).long().clamp_max_(units - 1).expand_as(slots[:, 1:])
        # Where two slots meet, `scatter` would leave the winner to chance.
        values = slots[:, 1:].round()
        image = self.x.scatter_reduce(2, places, values, "amax", include_self=False)
        if threat.norm.order:
            length = threat.norm.measure(image - self.x).clamp_min_(1e-12)
            image = torch.lerp(self.x, image, per_row((threat.eps / length).clamp_max_(1), image))
        return image
