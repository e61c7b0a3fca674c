"""The loop of Square and Sparse-RS: try a random change, and keep it if the scores improve."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import GOALS, Attack, Count, Search, Watch

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""The size of a change halves after each of these iterations."""


class Moves(ABC):
    """The best point so far, and the trial made from it."""

    best: Tensor
    """At first, the starting point."""

    @abstractmethod
    def propose(self, size: float, draw: list[float]) -> Tensor:
        """A trial that changes about the share `size`, placed by five uniform numbers."""

    @abstractmethod
    def settle(self, improved: Tensor) -> None:
        """Keeps the trial in the rows where it did better."""

    @abstractmethod
    def keep(self, rows: Tensor) -> None:
        """Drops the other rows."""


@dataclass(frozen=True)
class RandomSearch(Attack):
    goals = GOALS
    access = "scores"
    queries: Count = 5000

    @abstractmethod
    def moves(self, search: Search) -> Moves: ...

    @abstractmethod
    def size(self, iteration: int) -> float: ...

    def run(self, search: Search) -> None:
        self.run_watched(search, search.watch())

    @torch.no_grad()
    def run_watched(self, search: Search, watch: Watch) -> None:
        moves, shape = self.moves(search), search.x.shape[1:]
        # The batch shares these, so that a query touches one slice of it.
        draws = search.x.new_empty(self.queries, 5).uniform_(generator=search.generator).tolist()
        lowest = search.x.new_full((len(search),), torch.inf)
        targeted = search.goal.name == "targeted"
        for number, draw in enumerate(draws):
            trial = moves.propose(self.size(number - 1), draw) if number else moves.best
            trial = trial.view(-1, *shape)
            logits = search.model(trial, watch.rows)
            goal, going = watch.goal, watch.see(trial, logits)
            if targeted:
                loss = -goal.loss(logits)
            else:
                loss = watch.margin if going is None else goal.margin(logits)
            if number:
                moves.settle(loss < lowest)
            lowest = torch.minimum(lowest, loss)
            if going is not None:
                if not len(going):
                    return
                lowest = lowest[going]
                moves.keep(going)
        watch.finish()

    def query_budget(self) -> int:
        return self.queries

    @staticmethod
    def halved(iteration: int) -> float:
        return 0.5 ** bisect_left(HALVINGS, iteration)
