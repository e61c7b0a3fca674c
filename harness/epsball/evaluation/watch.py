"""Watches an attack's iterates, and takes the best of them to the referee."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from epsball.ascent import Observer
from epsball.rows import assign, lowest_of_each

if TYPE_CHECKING:
    from epsball.evaluation.search import Search

POLL = 10
"""Steps between submissions where one is costly: on a GPU, and for a random model."""
LAST_RESORT = 1e30
"""Ranks a break that is not clear of rounding behind any that is."""


class Watch(Observer):
    """Keeps each row's best iterate on the device, and takes breaks to the referee.

    A break is submitted once it is clear of rounding, so that it holds at any batch size. One that
    never gets clear is submitted by `finish`. With `confidence`, a break must also have that
    margin. `poll` is the number of iterates between submissions, where they are costly.
    """

    margin: Tensor
    """The last iterate's, plus the confidence."""
    broken: Tensor
    """In a minimum-norm attack: whether the last iterate is a clear break, at any distance."""
    distance: Tensor
    """In a minimum-norm attack: the last iterate's."""

    def __init__(self, search: Search, confidence: float = 0, poll: int | None = None) -> None:
        self.search, self._confidence = search, confidence
        search._referee.heard += 1
        self.rows = torch.arange(len(search), device=search.x.device)
        """The rows of the search that are still going."""
        self.goal, self.x, self._best = search.goal, search.x, search.x.clone()
        self._clear = -search.model.rounding * search.logits.nan_to_num(0, 0, 0).abs().amax(1)
        self._score = torch.full_like(self._clear, torch.inf)
        self.margin = self.distance = self._score
        self.broken = self._score < 0
        self._near, self._eager = -self._clear, search.x.is_cpu and not search.model.random
        self._poll = 1 if self._eager else poll or POLL
        self._seen, self._shrinking = 0, search.shrinking
        # A search that goes on needs the referee early only to note the queries of a first break.
        self._polled = not self._shrinking or (search._minimum_norm and search.model.metered)

    def see(self, point: Tensor, logits: Tensor) -> Tensor | None:
        """Shows it one iterate of the rows still going. Returns the positions that go on, if
        any have left; the caller drops the others from its own state."""
        self._seen += 1
        due = self._keep_best(point, logits) and self._polled and not self._seen % self._poll
        if not due or not self.flush():
            return None
        going = self.search.open[self.rows].nonzero()[:, 0]
        if len(going) == len(self.rows):
            return None
        self.keep(going)
        return going

    def keep(self, positions: Tensor) -> None:
        """Lets the other rows leave."""
        self.goal = self.goal[positions]
        for name in (
            "rows",
            "x",
            "margin",
            "broken",
            "distance",
            "_best",
            "_score",
            "_clear",
            "_near",
        ):
            setattr(self, name, getattr(self, name)[positions])

    def flush(self) -> bool:
        """Submits the clear breaks of unbroken examples, and says whether there were any."""
        if self._shrinking:
            return self._submit((self._score < torch.inf) & self.search.unbroken[self.rows])
        return self._submit(self._score < self._clear)

    def finish(self, last: Tensor | None = None) -> None:
        """Submits every best iterate that could be a break. `last` is the final iterate."""
        search = self.search
        if self._shrinking or search.model.random:
            self._submit(self._score < torch.inf)
        else:
            self._submit(self._score <= self._near)
        # The best-looking iterate of a random model was partly luck; the last may be better.
        if search.model.random and last is not None and len(last) == len(self.rows):
            going = search.open[self.rows]
            search.submit(last[going], self.rows[going])

    def _keep_best(self, point: Tensor, logits: Tensor) -> bool:
        """False if it can tell at no cost that nothing has changed."""
        score = self.goal.margin(logits)
        if score.dtype != self._score.dtype:
            score = score.to(self._score.dtype)
        self.margin = score = score + self._confidence if self._confidence else score
        if self.search._minimum_norm:
            threat = self.search.threat.of(self.rows)
            self.distance = threat.norm.measure(point - self.x).to(score.dtype)
            self.broken = score < self._clear
            if self._shrinking:
                unclear = torch.where(score > 0, torch.inf, LAST_RESORT)
                score = self.distance.where(self.broken, unclear)
            score = score.masked_fill(self.distance > threat.radius, torch.inf)
        # Only a near break is ever submitted, unless the search goes on regardless.
        if (
            self._eager
            and not (score < self._score if self._shrinking else score <= self._near).any()
        ):
            return False
        assign(self._best, score < self._score, point)
        self._score = torch.minimum(score, self._score)
        return True

    def _submit(self, ready: Tensor) -> bool:
        chosen = ready.nonzero()
        if not len(chosen):
            return False
        chosen = chosen[:, 0]
        chosen = chosen[lowest_of_each(self.search._index[self.rows[chosen]], self._score[chosen])]
        self.search.submit(self._best[chosen], self.rows[chosen])
        # If it was refused, the next iterates get their turn.
        self._score = self._score.index_fill(0, chosen, torch.inf)
        return True
