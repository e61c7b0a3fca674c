"""Adversarial training: cross-entropy on fresh adversarial examples alone."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from epsball import Batch, Count, Positive, Region, Slope, Steepest, TrainingDefense


class _Shrinking(Steepest):
    """Steepest steps whose size moves in a line from `first` to `last`."""

    def __init__(self, first: float, last: float, steps: int) -> None:
        self.first, self.change = first, (last - first) / max(1, steps - 1)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        self.size = self.first + number * self.change
        return super().step(number, point, slope, region)


@dataclass(frozen=True)
class PGDTraining(TrainingDefense):
    """Trains on PGD examples from a random start (Madry et al. 2018).

    `step_size` is in pixel units at the full training eps, and defaults to 2.5 eps / steps. With
    `last_step_size` the steps shrink towards it, so that a few go far and still end precisely.
    """

    steps: Count = 10
    step_size: Positive | None = None
    last_step_size: Positive | None = None

    def loss(self, batch: Batch) -> Tensor:
        usual = 2.5 * batch.threat.eps / self.steps
        first = batch.ramp * self.step_size if self.step_size else usual
        last = batch.ramp * self.last_step_size if self.last_step_size else first
        adversarial = batch.attack(_Shrinking(first, last, self.steps), self.steps)
        return cross_entropy(batch.model(adversarial), batch.y)


@dataclass(frozen=True)
class FastTraining(TrainingDefense):
    """Trains on one step from a random start (Wong et al. 2020).

    `step_size` is in pixel units at the full training eps, and defaults to 1.25 eps.
    """

    step_size: Positive | None = None

    def loss(self, batch: Batch) -> Tensor:
        size = batch.ramp * self.step_size if self.step_size else 1.25 * batch.threat.eps
        return cross_entropy(batch.model(batch.attack(Steepest(size), 1)), batch.y)
