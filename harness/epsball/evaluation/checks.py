"""Checks on a run as a whole: a plausible clean accuracy, and a search that had converged."""

from bisect import bisect_right
from itertools import accumulate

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


class Convergence:
    """Breaks against passes, summed over shards at equal shares of each one's budget."""

    def __init__(self) -> None:
        self.curve = [(0, 0)] * len(CURVE)
        self._late = 0

    def add(self, history: list[tuple[int, int]], start: int, stop: int) -> None:
        moments = [passes - start for passes, _ in history]
        totals = [0, *accumulate(breaks for _, breaks in history)]

        def at(share: float) -> tuple[int, int]:
            spent = round(share * (stop - start))
            return spent, totals[bisect_right(moments, spent)]

        points = zip(self.curve, map(at, CURVE), strict=True)
        self.curve = [(old[0] + new[0], old[1] + new[1]) for old, new in points]
        self._late += totals[-1] - at(LATE)[1]

    def report(self, findings: Findings, n: int, survivors: int, advice: str | None) -> None:
        if advice and survivors and self._late:
            serious = self._late >= max(3, LATE_SHARE_TO_FLAG * n)
            (findings.flag if serious else findings.note)(
                "still-improving",
                f"the last quarter of the budget broke {self._late} more of {n}; {advice}",
            )
