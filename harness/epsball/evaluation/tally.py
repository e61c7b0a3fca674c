"""How often the attacks succeeded, beside a control and against their queries."""

from bisect import bisect_right
from statistics import median_low

from torch import Tensor

from epsball.evaluation.referee import Referee, chance_unbroken
from epsball.records.run import QueryRecord, SuccessRecord


class Tally:
    """Over the examples that are correct when clean, and that the goal applies to."""

    def __init__(self) -> None:
        self._examples, self._successes = 0, 0.0
        self._control: float | None = None
        self._distances: list[float] = []
        self._queries, self._most = 0, 0
        self._needed: list[int] = []

    def add(self, referee: Referee, unbroken: Tensor) -> None:
        """Takes a finished shard, with each example's chance of not meeting the goal."""
        rows = referee.correct & referee.goal.applies
        self._examples += int(rows.sum())
        self._successes += float((1 - unbroken[rows]).sum())
        self._distances += referee.distance[rows].tolist()
        self._queries += int(referee.queries.sum())
        self._most = max(self._most, int(referee.queries.max()))
        self._needed += referee.queries_to_break[rows & ~referee.open].tolist()

    def add_control(self, referee: Referee, candidates: Tensor) -> None:
        rows = referee.correct & referee.goal.applies
        held = chance_unbroken(referee.subject, candidates[rows], referee.goal[rows])
        self._control = (self._control or 0) + float((1 - held).sum())

    def record(self, shrunk: bool, black_box: bool) -> SuccessRecord:
        count = max(1, self._examples)
        middle = median_low(self._distances or [0.0])
        return SuccessRecord(
            examples=self._examples,
            rate=self._successes / count,
            control_rate=None if self._control is None else self._control / count,
            median_distance=middle if shrunk and 0 < middle < float("inf") else None,
            queries=self._query_record(count) if black_box else None,
        )

    def _query_record(self, count: int) -> QueryRecord:
        needed = sorted(self._needed)
        rounds = [step * 10**power for power in range(len(str(self._most))) for step in (1, 2, 5)]
        budgets = [*(budget for budget in rounds if budget < self._most), self._most]
        return QueryRecord(
            total=self._queries,
            median=median_low(needed) if needed else None,
            curve=[(budget, bisect_right(needed, budget) / count) for budget in budgets],
        )
