"""How often the attacks succeeded, beside a control and against their queries."""

from bisect import bisect_right
from collections.abc import Sequence
from statistics import median_low

from torch import Tensor

from epsball.evaluation.referee import Referee, chance_unbroken
from epsball.records.outcome import Tally
from epsball.records.run import QueryRecord, SuccessRecord


def tally_of(referee: Referee, unbroken: Tensor, control: float | None) -> Tally:
    """Takes a finished shard, with each example's chance of not meeting the goal."""
    rows = referee.correct & referee.goal.applies
    return Tally(
        successes=float((1 - unbroken[rows]).sum()),
        control=control,
        distances=referee.distance[rows].tolist(),
        queries=int(referee.queries.sum()),
        most_queries=int(referee.queries.max()),
        queries_to_break=referee.queries_to_break[rows & ~referee.open].tolist(),
    )


def successes_of(referee: Referee, candidates: Tensor) -> float:
    rows = referee.correct & referee.goal.applies
    return float((1 - chance_unbroken(referee.subject, candidates[rows], referee.goal[rows])).sum())


def success_record(tallies: Sequence[Tally], shrunk: bool, black_box: bool) -> SuccessRecord:
    distances = [distance for tally in tallies for distance in tally.distances]
    controls = [tally.control for tally in tallies if tally.control is not None]
    count, middle = max(1, len(distances)), median_low(distances or [0.0])
    return SuccessRecord(
        examples=len(distances),
        rate=sum(tally.successes for tally in tallies) / count,
        control_rate=sum(controls) / count if controls else None,
        median_distance=middle if shrunk and 0 < middle < float("inf") else None,
        queries=_query_record(tallies, count) if black_box else None,
    )


def _query_record(tallies: Sequence[Tally], count: int) -> QueryRecord:
    needed = sorted(queries for tally in tallies for queries in tally.queries_to_break)
    most = max(tally.most_queries for tally in tallies)
    rounds = [step * 10**power for power in range(len(str(most))) for step in (1, 2, 5)]
    budgets = [*(budget for budget in rounds if budget < most), most]
    return QueryRecord(
        total=sum(tally.queries for tally in tallies),
        median=median_low(needed) if needed else None,
        curve=[(budget, bisect_right(needed, budget) / count) for budget in budgets],
    )
