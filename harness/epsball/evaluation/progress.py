"""Turns passes into an estimate of how far a run has got. It never steers the search."""

import time
from collections.abc import Callable
from typing import NamedTuple

from epsball.evaluation.referee import Referee

SECONDS_BETWEEN_REPORTS = 0.2


class Progress(NamedTuple):
    done: float
    """The share of the run that is finished, from 0 to 1."""
    robust_accuracy: float | None
    """Over the examples begun so far. None before the first, with a target, and in a curve."""
    stage: str


Listener = Callable[[Progress], None] | None


def one_of(listener: Listener, place: int, total: int, name: str) -> Listener:
    """Reports one run as its share of `total`."""
    if listener is None:
        return None
    return lambda now: listener(
        Progress(
            (place + now.done) / total, now.robust_accuracy, now.stage and f"{name}: {now.stage}"
        )
    )


class Tracker:
    def __init__(
        self,
        report: Callable[[Progress], None] | None,
        n: int,
        expected_passes: float | None,
        attacked: bool = True,
        one_figure: bool = True,
    ) -> None:
        self._attacked, self._one_figure, self.heard = attacked, one_figure, report is not None
        self._report, self._n, self._expected = report, n, expected_passes
        self._finished, self._robust = 0, 0.0
        self._referee: Referee | None = None
        self._stage, self._share, self._passes, self._reported = "", 0.0, 0, 0.0

    def begin(self, referee: Referee) -> None:
        self._referee, self._share, self._passes = referee, 0.0, 0

    def enter(self, stage: str) -> None:
        self._stage = stage
        self._send()

    def count(self, passes: int) -> None:
        self._passes += passes
        if time.monotonic() > self._reported + SECONDS_BETWEEN_REPORTS:
            self._send()

    def advance(self, share: float) -> None:
        """For work that is not measured in passes."""
        self._share = max(self._share, 0.99 * share)
        self.count(0)

    def end(self, examples: int, robust: float) -> None:
        self._finished += examples
        self._robust += robust
        self._referee = None
        self._send()

    def _send(self) -> None:
        self._reported = time.monotonic()
        size = len(self._referee.x) if self._referee else 0
        if self._report is None:
            return
        if not self._finished + size:
            if self._passes:
                self._report(Progress(0, None, self._stage))
            return
        still_open = int(self._referee.open.sum()) if self._referee else 0
        if self._expected and still_open:
            self._share = min(0.99, self._share + self._passes / (still_open * self._expected))
        self._passes = 0
        done = (self._finished + self._share * size) / self._n
        accuracy = (self._robust + still_open) / (self._finished + size)
        if not self._attacked:
            accuracy = self._robust / max(1, self._finished)
        self._report(Progress(done, accuracy if self._one_figure else None, self._stage))
