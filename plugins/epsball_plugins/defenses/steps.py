"""The options of a defense's inner attack."""

from dataclasses import dataclass

from torch import Tensor

from epsball import Batch, Count, Positive, Region, Slope, Steepest, StepRule, TrainingDefense


class _Shrinking(Steepest):
    """Steepest steps whose size moves in a line from `first` to `last`."""

    def __init__(self, first: float, last: float, steps: int) -> None:
        self.first, self.change = first, (last - first) / max(1, steps - 1)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        self.size = self.first + number * self.change
        return super().step(number, point, slope, region)


@dataclass(frozen=True)
class UsesPGD(TrainingDefense):
    """A defense that searches with PGD.

    `step_size` is in pixel units at the full training eps, and defaults to 2.5 eps / steps. With
    `last_step_size` the steps shrink towards it, so that a few go far and still end precisely.
    """

    steps: Count = 10
    step_size: Positive | None = None
    last_step_size: Positive | None = None

    def rule(self, batch: Batch) -> StepRule:
        usual = 2.5 * batch.threat.eps / self.steps
        first = batch.ramp * self.step_size if self.step_size else usual
        last = batch.ramp * self.last_step_size if self.last_step_size else first
        return _Shrinking(first, last, self.steps)
