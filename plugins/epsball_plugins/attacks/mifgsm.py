"""MI-FGSM (Dong et al. 2018): momentum steadies the steps, so the result transfers better."""

from dataclasses import dataclass

from torch import Tensor

from epsball import NonNegative, Region, Slope, Steepest
from epsball_plugins.attacks.pgd import BIM
from epsball_plugins.attacks.steps import over


class Momentum(Steepest):
    def __init__(self, size: float, decay: float) -> None:
        super().__init__(size)
        self.decay = decay
        self.velocity: Tensor | None = None

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        unit = over(slope.gradient, slope.gradient.flatten(1).abs().sum(1))
        if self.velocity is not None:
            unit.add_(self.velocity, alpha=self.decay)
        self.velocity = unit
        return super().step(number, point, slope._replace(gradient=unit), region)


@dataclass(frozen=True)
class MomentumFGSM(BIM):
    """Small steps along a running sum of gradients, made for transfer (Dong et al. 2018).

    `step_size` is in pixel units, and defaults to eps / steps.
    """

    paper = "arxiv.org/abs/1710.06081"
    momentum: NonNegative = 1

    def reach(self) -> float:
        return 1

    def rule(self, size: float) -> Steepest:
        return Momentum(size, self.momentum)
