"""FGSM, BIM and PGD: steepest ascent on cross-entropy, from different starts."""

from dataclasses import dataclass

from torch import Tensor

from epsball import (
    GOALS,
    NORMS,
    Attack,
    Count,
    EpsballError,
    Positive,
    Region,
    Search,
    Slope,
    Steepest,
    ascend,
)
from epsball_plugins.attacks.losses import smooth_loss
from epsball_plugins.attacks.steps import towards

SPARSE_STEPS = {1: 0.5, 0: 3.0}
"""By the norm's order: how far a step moves the value with the largest gradient."""


def _falls_short(steps: int, size: float, distance: float) -> str | None:
    short = steps * size < distance * (1 - 1e-6)
    return f"{steps} steps of {size:g} cannot reach {distance:g}" if short else None


class Proportional(Steepest):
    """Steps along the gradient itself. The steepest step of L1 or L0 would move one value."""

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        return region.project_(towards(slope.gradient, point).mul_(self.size).add_(point))


@dataclass(frozen=True)
class FGSM(Attack):
    """One step of the whole budget along the gradient (Goodfellow et al. 2015)."""

    goals = GOALS
    paper = "arxiv.org/abs/1412.6572"
    draws: Count | None = None

    def run(self, search: Search) -> Tensor:
        objective = search.objective(smooth_loss(search), self.draws)
        return ascend(objective, search.region, search.x, Steepest(search.threat.eps), 1)[0]

    def expected_passes(self, classes: int) -> float:
        return 3


@dataclass(frozen=True)
class BIM(Attack):
    """Small projected steps from the clean image (Kurakin et al. 2017).

    `step_size` is in pixel units, and defaults to 1.25 eps / steps.
    """

    goals = GOALS
    paper = "arxiv.org/abs/1607.02533"
    steps: Count = 10
    step_size: Positive | None = None
    draws: Count | None = None

    def run(self, search: Search) -> None:
        eps = search.threat.eps
        size = self.step_size or self.reach() * eps / self.steps
        if problem := _falls_short(self.steps, size, eps):
            raise EpsballError(problem)
        search.ascend(smooth_loss(search), search.x, self.rule(size), self.steps, draws=self.draws)

    def reach(self) -> float:
        """The default length of the whole path, in units of eps."""
        return 1.25

    def rule(self, size: float) -> Steepest:
        return Steepest(size)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps


@dataclass(frozen=True)
class PGD(Attack):
    """Projected steps from random starts in the ball (Madry et al. 2018).

    `step_size` is in pixel units. It defaults to 2.5 eps / steps in Linf, enough to cross the
    ball, and to 5 eps / steps in L2, where the path also has to turn along the sphere. In L1 and
    L0 it is the move of the value with the largest gradient, before the projection.
    """

    norms = NORMS
    goals = GOALS
    paper = "arxiv.org/abs/1706.06083"
    steps: Count = 40
    step_size: Positive | None = None
    restarts: Count = 1
    draws: Count | None = None

    def run(self, search: Search) -> None:
        rule = self._rule(search.threat.norm.order, search.threat.eps)
        # In L1 and L0 a step moves many values, and none has further to go than across the box.
        far = search.threat.eps if search.threat.norm.order >= 2 else min(1, search.threat.eps)
        if self.step_size and (problem := _falls_short(self.steps, self.step_size, far)):
            search.flag("short-steps", f"in pgd, {problem}, so the figure may be far too high")
        for _ in range(self.restarts):
            if left := search.remaining():
                start = left.region.sample(search.generator)
                left.ascend(smooth_loss(left), start, rule, self.steps, draws=self.draws)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps * self.restarts

    def _rule(self, order: float, eps: float) -> Steepest:
        if order < 2:
            return Proportional(self.step_size or SPARSE_STEPS[int(order)])
        return Steepest(self.step_size or (5 if order == 2 else 2.5) * eps / self.steps)
