"""FGSM, BIM and PGD: steepest ascent on cross-entropy, from different starts."""

from dataclasses import dataclass

from torch import Tensor

from epsball import Attack, Count, EpsballError, Positive, Search, Steepest


def _climb(search: Search, start: Tensor, size: float, steps: int, draws: int | None) -> None:
    goal = search.goal
    search.ascend(lambda z, rows: goal[rows].loss(z), start, Steepest(size), steps, draws=draws)


@dataclass(frozen=True)
class FGSM(Attack):
    """One step of the whole budget along the gradient (Goodfellow et al. 2015)."""

    draws: Count | None = None

    def run(self, search: Search) -> None:
        _climb(search, search.x, search.threat.eps, 1, self.draws)

    def expected_passes(self, classes: int) -> float:
        return 3


@dataclass(frozen=True)
class BIM(Attack):
    """Small projected steps from the clean image (Kurakin et al. 2017).

    `step_size` is in pixel units, and defaults to 1.25 eps / steps.
    """

    steps: Count = 10
    step_size: Positive | None = None
    draws: Count | None = None

    def run(self, search: Search) -> None:
        eps = search.threat.eps
        size = self.step_size or 1.25 * eps / self.steps
        if size * self.steps < eps * (1 - 1e-6):
            raise EpsballError(f"{self.steps} steps of {size:g} cannot reach eps {eps:g}")
        _climb(search, search.x, size, self.steps, self.draws)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps


@dataclass(frozen=True)
class PGD(Attack):
    """Projected steps from random starts in the ball (Madry et al. 2018).

    `step_size` is in pixel units. It defaults to 2.5 eps / steps in Linf, enough to cross the
    ball, and to 5 eps / steps in L2, where the path also has to turn along the sphere.
    """

    steps: Count = 40
    step_size: Positive | None = None
    restarts: Count = 1
    draws: Count | None = None

    def run(self, search: Search) -> None:
        reach = 2.5 if search.threat.norm == "Linf" else 5
        size = self.step_size or reach * search.threat.eps / self.steps
        for _ in range(self.restarts):
            if left := search.remaining():
                _climb(left, left.region.sample(search.generator), size, self.steps, self.draws)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps * self.restarts
