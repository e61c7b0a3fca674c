"""What an attack is given: some examples, the model, and a line to the referee."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from epsball.ascent import Loss, Objective, StepRule, ascend
from epsball.evaluation.referee import Referee, Rehearsal
from epsball.evaluation.watch import Watch
from epsball.goals import Goal
from epsball.loading.methods import FunctionAttack
from epsball.methods import Attack
from epsball.target.counted import Target
from epsball.target.meter import Chunker
from epsball.target.queries import Queries
from epsball.threat.ball import Region, Threat

DEFAULT_DRAWS = 10
"""Draws that a gradient of a random model averages, unless the attack says otherwise."""


@dataclass(frozen=True)
class Search:
    """Examples under attack, one a row. Its tensors are copies, so the referee's stay clean."""

    model: Target
    generator: torch.Generator
    _referee: Referee
    _index: Tensor
    _minimum_norm: bool = False
    _alone: bool = False

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, rows: Tensor | slice) -> Search:
        """The search over some of its rows. A row may be repeated."""
        return replace(self, model=self.model.for_rows(rows), _index=self._index[rows])

    def on(self, model: Target) -> Search:
        """The same search on a variant of the model, such as `model.tuned()`."""
        return replace(self, model=model)

    @property
    def shrinking(self) -> bool:
        """Whether to go on after an example's first break, as a lone minimum-norm attack does."""
        return (self._alone and self._minimum_norm) or not self._referee.closes

    @cached_property
    def threat(self) -> Threat:
        return self._referee.threat.of(self._index)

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
        return self.unbroken | self.shrinking

    @property
    def unbroken(self) -> Tensor:
        return self._referee.open[self._index]

    @property
    def best(self) -> Tensor:
        """The candidate that the referee holds for each row; at first the clean image."""
        return self._referee.adversarial[self._index]

    def remaining(self) -> Search:
        return self[self.open]

    def runners_up(self, count: int) -> Tensor:
        """Each row's `count` likeliest classes that would be a break; fewer if there are fewer."""
        logits = self.logits.nan_to_num(0)
        wanted = logits.masked_fill(self.goal.margins(logits) == torch.inf, -torch.inf)
        return wanted.topk(min(count, self.goal.ways(self.model.classes)), dim=1).indices

    def submit(self, candidates: Tensor, rows: Tensor | None = None) -> Tensor:
        """Hands the referee a candidate for each of `rows`, and says which it accepted."""
        index = self._index if rows is None else self._index[rows]
        accepted = self._referee.submit(index, candidates, self._minimum_norm)
        if self.model._queries and self._referee.closes and not self.model.random:
            self.model._queries.refuse(index[~accepted & self._referee.open[index]])
        return accepted

    def run(self, attack: Attack) -> None:
        """Runs a prepared attack on these rows, with the access and the budget that it declares."""

        def work(part: slice) -> tuple[Tensor, ...]:
            search = self if part.stop - part.start == len(self) else self[part]
            budget = attack.query_budget()
            metered = budget is not None or attack.access != "gradients"
            queries = Queries(budget, self._referee.queries, search._index) if metered else None
            model = search.model.tuned() if attack.tuned else search.model
            model = model.limited(attack.access, queries)
            search = replace(search, model=model, _minimum_norm=attack.minimum_norm)
            heard, candidates = self._referee.heard, attack.run(search)
            model.settle()
            if candidates is not None:
                search.submit(candidates)
            elif self._referee.heard == heard and search.threat.eps:
                self.flag("no-candidates", "an attack returned None and submitted nothing")
            return ()

        # A plain function holds the graph of all that it is given, so it gets one batch.
        subject = self._referee.subject
        whole = Chunker(max(1, len(self)), subject.findings)
        (subject.chunker if isinstance(attack, FunctionAttack) else whole).map(len(self), work)

    def craft(self, attack: Attack, surrogate: Target) -> Tensor:
        """Runs a prepared attack to its end on a surrogate, and returns its strongest points."""
        referee = Rehearsal(surrogate._subject, self.threat, self.x, self.goal)
        rows = torch.arange(len(self), device=self.x.device)
        Search(surrogate, self.generator, referee, rows).run(attack)
        return referee.adversarial

    def watch(self) -> Watch:
        return Watch(self)

    def objective(self, loss: Loss, draws: int | None = None) -> Objective:
        """`loss` on the model, for `epsball.ascend`, which submits nothing."""
        return self.model.objective(loss, _draws(self.model, draws))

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
        draws = _draws(model, draws)
        watch = watch or self.watch()
        last, rows = ascend(model.objective(loss, draws), self.region, start, rule, steps, watch)
        if len(rows):
            with torch.no_grad():
                logits = [model(last) for _ in range(draws)]
            watch.see(last, logits[0] if draws == 1 else torch.stack(logits).mean(0))
            watch.finish(last)

    def flag(self, code: str, message: str) -> None:
        """Adds a finding to `result.flags`."""
        self._referee.heard += 1
        self._referee.subject.findings.flag(code, message)

    def note(self, code: str, message: str) -> None:
        """Adds a line to `result.notes`."""
        self._referee.subject.findings.note(code, message)


def _draws(model: Target, asked: int | None) -> int:
    return (asked or model.draws or DEFAULT_DRAWS) if model.random else 1
