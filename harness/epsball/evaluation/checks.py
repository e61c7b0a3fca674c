"""Checks on a run as a whole: a plausible clean accuracy, and a search that had converged."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

from epsball.errors import EpsballError
from epsball.intervals import interval
from epsball.target.meter import Findings

HINT = "Is the normalisation missing? Put it inside the model, or give mean and std."
DECLARED_SLACK = 0.05
"""How far a declared accuracy may lie outside the 99.99% interval of the measured one."""
NEAR_CHANCE = 0.2
"""The share of the way from chance to perfect below which an accuracy is suspect."""
CURVE = tuple(2 ** (-step / 4) for step in range(36, -1, -1))
"""The shares of the budget at which breaks are recorded."""
LATE = 0.75
LATE_SHARE_TO_FLAG = 0.01
MOSTLY_BROKEN = 5


def check_declared(declared: float | None, correct: float, n: int) -> None:
    low, high = interval(correct / n, n, 0.9999)
    if declared is not None and not low - DECLARED_SLACK <= declared <= high + DECLARED_SLACK:
        raise EpsballError(
            f"The model should score {declared:.1%} on clean images, but it scores "
            f"{correct / n:.1%} on the first {n}. {HINT}"
        )


def check_chance(findings: Findings, accuracy: float, n: int, classes: int) -> None:
    chance = 1 / classes
    if n >= 10 and accuracy <= chance + NEAR_CHANCE * (1 - chance):
        findings.flag("near-chance", f"the clean accuracy is only {accuracy:.1%}. {HINT}")


class Convergence(NamedTuple):
    """Breaks against passes, summed over shards at equal shares of each one's budget."""

    curve: Sequence[tuple[int, int]] = ((0, 0),) * len(CURVE)
    late: int = 0

    @classmethod
    def of(cls, history: list[tuple[int, int]], start: int, stop: int) -> Self:
        moments = [passes - start for passes, _ in history]
        totals = [0, *accumulate(breaks for _, breaks in history)]

        def at(share: float) -> tuple[int, int]:
            spent = round(share * (stop - start))
            return spent, totals[bisect_right(moments, spent)]

        return cls([at(share) for share in CURVE], totals[-1] - at(LATE)[1])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        points = zip(*(part.curve for part in parts), strict=True)
        curve = [(sum(p for p, _ in point), sum(b for _, b in point)) for point in points]
        return cls(curve, sum(part.late for part in parts))

    def report(self, findings: Findings, n: int, survivors: int, advice: str | None) -> None:
        # Many times the survivors fall late only where the first, cheap attack took all the budget.
        if advice and 0 < self.late <= MOSTLY_BROKEN * survivors:
            serious = min(self.late, survivors) >= max(3, LATE_SHARE_TO_FLAG * n)
            (findings.flag if serious else findings.note)(
                "still-improving",
                f"the last quarter of the budget broke {self.late} more of {n}; {advice}",
            )
