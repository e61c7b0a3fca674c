"""The search on c that C&W, EAD and ZOO share. Each minimises a distance plus c times a hinge."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from epsball import GOALS, Attack, Count, NonNegative, Positive, Search, Watch

STALL = 0.999
"""A round ends when a tenth of its steps has cut no example's objective to this share."""
SETTLED = 1e-4
"""An example leaves sooner if its objective has moved by less than this share, either way."""
TIGHT = 1.05
"""An example's search ends when a c that failed is this near to one that succeeded."""


class Round(Watch):
    """Watches one value of c for each row, and lets a row go when its objective stalls."""

    def __init__(self, search: Search, c: Tensor, attack: "Penalised") -> None:
        super().__init__(search, attack.confidence)
        self.c, self._attack, self._count = c, attack, 0
        self.succeeded = torch.zeros_like(c, dtype=torch.bool)
        self._lowest = self._reviewed = self._before = torch.full_like(c, torch.inf)

    @property
    def weight(self) -> Tensor:
        """The slope of c times the hinge, against the margin."""
        return self.c.masked_fill(self.broken, 0)

    def see(self, point: Tensor, logits: Tensor) -> Tensor | None:
        going = super().see(point, logits)
        if going is not None:
            point = point[going]
        self.succeeded.index_put_((self.rows,), self.broken, accumulate=True)
        objective = self._attack.cost(point, self).addcmul(self.c, self.margin.relu())
        self._lowest = torch.minimum(self._lowest, objective)
        self._count += 1
        if self._count % max(self._attack.steps // 10, 10):
            return going
        unsettled = (objective - self._before).abs() > SETTLED * objective
        hopeful = (self._lowest < STALL * self._reviewed).any() | self._attack.anneals
        moving = (unsettled & hopeful).nonzero()[:, 0]
        self._reviewed, self._before = self._lowest, objective
        if len(moving) == len(self.rows):
            return going
        self.finish()
        self.keep(moving)
        return moving if going is None else going[moving]

    def keep(self, positions: Tensor) -> None:
        super().keep(positions)
        self.c, self._before = self.c[positions], self._before[positions]
        self._lowest, self._reviewed = self._lowest[positions], self._reviewed[positions]


@dataclass(frozen=True)
class Penalised(Attack):
    """Each example's c grows tenfold until a round succeeds, and is then bisected."""

    norms = ("L2",)
    goals = GOALS
    minimum_norm = True
    anneals: ClassVar[bool] = False
    """Whether its steps shrink, so that a round which has stalled may yet gain at its end."""
    steps: Count = 1000
    step_size: Positive = 0.01
    rounds: Count = 9
    confidence: NonNegative = 0

    @abstractmethod
    def minimise(self, search: Search, watch: Round) -> None:
        """One round, which shows each iterate to `watch`."""

    @abstractmethod
    def first_c(self, search: Search) -> Tensor | float: ...

    def cost(self, point: Tensor, watch: Round) -> Tensor:
        """The distance term of the objective, at the iterate that `watch` has just seen."""
        return watch.distance.square()

    def run(self, search: Search) -> None:
        c = search.x.new_ones(len(search)).mul_(self.first_c(search))
        failed, worked = torch.zeros_like(c), torch.full_like(c, torch.inf)
        for _ in range(self.rounds):
            rows = (search.open & (worked > TIGHT * failed)).nonzero()[:, 0]
            if not len(rows):
                return
            watch = Round(search[rows], c[rows], self)
            self.minimise(watch.search, watch)
            worked[rows] = c[rows].where(watch.succeeded, worked[rows])
            failed[rows] = failed[rows].where(watch.succeeded, c[rows])
            c = torch.where(worked < torch.inf, (failed + worked) / 2, (10 * c).clamp_max(1e10))

    def expected_passes(self, classes: int) -> float | None:
        return self.steps * self.rounds
