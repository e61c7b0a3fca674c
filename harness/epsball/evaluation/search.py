"""What an attack is given: some examples, the model, and a line to the referee."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from epsball.ascent import Loss, Observer, StepRule, ascend
from epsball.evaluation.referee import Referee
from epsball.goals import Goal
from epsball.rows import assign, lowest_of_each
from epsball.target.counted import Target
from epsball.threat.ball import Region, Threat

DEFAULT_DRAWS = 10
"""Draws that a gradient of a random model averages, unless the attack says otherwise."""
POLL = 10
"""Steps between submissions where one is costly: on a GPU, and for a random model."""


@dataclass(frozen=True)
class Search:
    """Examples under attack, one a row. Its tensors are copies, so the referee's stay clean."""

    model: Target
    generator: torch.Generator
    _referee: Referee
    _index: Tensor
    _minimum_norm: bool = False
    shrinking: bool = False
    """Whether a minimum-norm attack should go on after its first break of an example."""

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, rows: Tensor | slice) -> Search:
        """The search over some of its rows. A row may be repeated."""
        return replace(self, _index=self._index[rows])

    def on(self, model: Target) -> Search:
        """The same search on a variant of the model, such as `model.tuned()`."""
        return replace(self, model=model)

    @property
    def threat(self) -> Threat:
        return self._referee.threat

    @cached_property
    def x(self) -> Tensor:
        return self._referee.x[self._index]

    @cached_property
    def goal(self) -> Goal:
        return self._referee.goal[self._index]

    @property
    def y(self) -> Tensor:
        return self.goal.labels

    @cached_property
    def logits(self) -> Tensor:
        """The clean logits, at no cost in passes."""
        return self.model.shown(self._referee.logits[self._index])

    @cached_property
    def region(self) -> Region:
        return self.threat.around(self.x)

    @property
    def open(self) -> Tensor:
        """Which rows are still worth attacking."""
        return self._referee.open[self._index] | self.shrinking

    @property
    def best(self) -> Tensor:
        """The candidate that the referee holds for each row; at first the clean image."""
        return self._referee.adversarial[self._index]

    def remaining(self) -> Search:
        return self[self.open]

    def runners_up(self, count: int) -> Tensor:
        """Each row's `count` likeliest wrong classes, likeliest first; fewer if there are fewer."""
        wrong = self.logits.nan_to_num(0).scatter(1, self.y[:, None], -torch.inf)
        return wrong.topk(min(count, self.model.classes - 1), dim=1).indices

    def submit(self, candidates: Tensor, rows: Tensor | None = None) -> Tensor:
        """Hands the referee a candidate for each of `rows`, and says which it accepted."""
        index = self._index if rows is None else self._index[rows]
        return self._referee.submit(index, candidates, self._minimum_norm)

    def watch(self) -> Watch:
        return Watch(self)

    def ascend(
        self,
        loss: Loss,
        start: Tensor,
        rule: StepRule,
        steps: int,
        *,
        draws: int | None = None,
        watch: Watch | None = None,
        model: Target | None = None,
    ) -> None:
        """Climbs `loss` from `start`. Breaks are submitted as they appear, and their rows leave.

        `model` is a variant to search on, such as `self.model.through(lens)`.
        """
        model = model or self.model
        draws = (draws or DEFAULT_DRAWS) if model.random else 1
        watch = watch or self.watch()
        last, rows = ascend(model.objective(loss, draws), self.region, start, rule, steps, watch)
        if len(rows):
            with torch.no_grad():
                logits = [model(last) for _ in range(draws)]
            watch.see(last, torch.stack(logits).mean(0))
            watch.finish(last)

    def flag(self, code: str, message: str) -> None:
        """Adds a finding to `result.flags`."""
        self._referee.subject.findings.flag(code, message)

    def note(self, code: str, message: str) -> None:
        """Adds a line to `result.notes`."""
        self._referee.subject.findings.note(code, message)


class Watch(Observer):
    """Keeps each row's best iterate on the device, and takes breaks to the referee.

    A break is submitted once it is clear of rounding, so that it holds at any batch size. One that
    never gets clear is submitted by `finish`.
    """

    def __init__(self, search: Search) -> None:
        self.search = search
        self.rows = torch.arange(len(search), device=search.x.device)
        """The rows of the search that are still going."""
        self.goal, self._x, self._best = search.goal, search.x, search.x.clone()
        self._clearance = search.model.rounding * search.logits.nan_to_num(0, 0, 0).abs().amax(1)
        self._score = torch.full_like(self._clearance, torch.inf)
        self._poll = 1 if search.x.is_cpu and not search.model.random else POLL
        self._seen = 0

    def see(self, point: Tensor, logits: Tensor) -> Tensor | None:
        """Shows it one iterate of the rows still going. Returns the positions that go on, if
        any have left; the caller drops the others from its own state."""
        self._keep_best(point, logits)
        self._seen += 1
        if self.search.shrinking or self._seen % self._poll:
            return None
        if not self.flush():
            return None
        going = self.search.open[self.rows].nonzero()[:, 0]
        if len(going) == len(self.rows):
            return None
        self.rows, self.goal, self._x = self.rows[going], self.goal[going], self._x[going]
        self._best, self._score = self._best[going], self._score[going]
        self._clearance = self._clearance[going]
        return going

    def flush(self) -> bool:
        """Submits the clear breaks seen so far, and says whether there were any."""
        return self._submit(self._score < -self._clearance)

    def finish(self, last: Tensor | None = None) -> None:
        """Submits every best iterate that could be a break. `last` is the final iterate."""
        search = self.search
        if search.shrinking or search.model.random:
            self._submit(self._score < torch.inf)
        else:
            self._submit(self._score <= self._clearance)
        # The best-looking iterate of a random model was partly luck; the last may be better.
        if search.model.random and last is not None and len(last) == len(self.rows):
            going = search.open[self.rows]
            search.submit(last[going], self.rows[going])

    def _keep_best(self, point: Tensor, logits: Tensor) -> None:
        score = self.goal.margin(logits).to(self._score.dtype)
        if self.search._minimum_norm:
            distance = self.search.threat.norm.measure(point - self._x).to(score.dtype)
            if self.search.shrinking:
                score = distance.masked_fill(score >= -self._clearance, torch.inf)
            score = score.masked_fill(distance > self.search.threat.eps, torch.inf)
        assign(self._best, score < self._score, point)
        self._score = torch.minimum(score, self._score)

    def _submit(self, ready: Tensor) -> bool:
        chosen = ready.nonzero()[:, 0]
        if not len(chosen):
            return False
        chosen = chosen[lowest_of_each(self.search._index[self.rows[chosen]], self._score[chosen])]
        self.search.submit(self._best[chosen], self.rows[chosen])
        self._score[chosen] = torch.inf  # If it was refused, the next iterates get their turn.
        return True
