"""The elastic-net attack (Chen et al. 2018): C&W with an L1 term, minimised by FISTA."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import softshrink

from epsball import NonNegative, Positive, Region, Search, Slope, StepRule, per_row
from epsball_plugins.attacks.losses import margin_loss
from epsball_plugins.attacks.penalty import Penalised, Round


class Fista(StepRule):
    """Its iterates are the look-ahead points. They are sparse too, and need no second pass."""

    def __init__(self, start: Tensor, attack: "ElasticNet", watch: Round) -> None:
        self.previous, self.attack, self.watch = start, attack, watch

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        progress = number / self.attack.steps
        size = self.attack.step_size * math.sqrt(1 - progress)
        delta = (point - region.x).mul_(1 - 2 * size)
        delta.addcmul_(slope.gradient, per_row(self.watch.weight, point), value=size)
        shrunk = softshrink(delta, self.attack.beta).add_(region.x).clamp_(0, 1)
        # The momentum fades at the end, so that the last points lie where the thresholds put them.
        momentum = number / (number + 3) * (1 - progress**4)
        ahead = shrunk.add(shrunk - self.previous, alpha=momentum)
        self.previous = shrunk
        return ahead.clamp_(0, 1)


@dataclass(frozen=True)
class ElasticNet(Penalised):
    """C&W with an L1 term, which leaves most values exactly as they were (Chen et al. 2018)."""

    norms = ("L1",)
    anneals = True
    paper = "arxiv.org/abs/1709.04114"
    c: Positive = 0.001
    beta: NonNegative = 0.01

    def first_c(self, search: Search) -> float:
        return self.c

    def minimise(self, search: Search, watch: Round) -> None:
        rule = Fista(search.x, self, watch)
        search.ascend(margin_loss(search), search.x, rule, self.steps, watch=watch)

    def cost(self, point: Tensor, watch: Round) -> Tensor:
        # A threshold of beta on steps of this size weighs the L1 term by their ratio.
        squares = (point - watch.x).flatten(1).square_().sum(1)
        return squares.add_(watch.distance, alpha=self.beta / self.step_size)
