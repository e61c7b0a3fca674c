"""The L2 attack of Carlini and Wagner (2017)."""

from dataclasses import dataclass

from torch import Tensor

from epsball import Positive, Region, Search, Slope, StepRule, Watch, per_row
from epsball_plugins.attacks.losses import margin_loss
from epsball_plugins.attacks.penalty import Penalised, Round
from epsball_plugins.attacks.planes import across_boundary
from epsball_plugins.attacks.steps import Adam

UNDERSHOOT = 0.2
"""The search climbs tenfold but falls only by halves, so it starts below the estimate."""


class InTanhSpace(Adam, StepRule):
    """Adam on w, where the image is (tanh w + 1) / 2 and so never leaves the box."""

    def __init__(self, start: Tensor, size: float, watch: Round) -> None:
        super().__init__(start)
        self.size, self.watch = size, watch
        # The image is also sigmoid(2 w), which is one operation.
        self.twice_w = start.mul(2).sub_(1).mul_(0.999999).atanh_().mul_(2)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        gradient = slope.gradient.mul_(per_row(self.watch.weight * 2, point))
        gradient.add_(region.x - point, alpha=4).mul_(point.addcmul(point, point, value=-1))
        return self.climb_(self.twice_w, gradient, 2 * self.size, number).sigmoid()


@dataclass(frozen=True)
class CarliniWagner(Penalised):
    """Adam on the squared distance plus c times the margin (Carlini and Wagner 2017).

    Without `c`, it first tries the nearest linearised boundary, and takes each example's first c
    from there. The paper starts at 0.001, which suits only logits of the usual scale.
    """

    paper = "arxiv.org/abs/1608.04644"
    c: Positive | None = None

    def first_c(self, search: Search) -> Tensor | float:
        if self.c:
            return self.c
        guess, watch = across_boundary(search), Watch(search, self.confidence)
        watch.see(guess, search.model(guess))
        watch.finish()
        # On a linear model, the least c that reaches the boundary is 2 distance^2 / margin.
        squares = (guess - search.x).flatten(1).square_().sum(1)
        least = 2 * squares / search.goal.margin(search.logits)
        return (UNDERSHOOT * least).nan_to_num(1).clamp(1e-10, 1e10)

    def minimise(self, search: Search, watch: Round) -> None:
        rule = InTanhSpace(search.x, self.step_size, watch)
        search.ascend(margin_loss(search), search.x, rule, self.steps, watch=watch)
