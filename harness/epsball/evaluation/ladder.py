"""One shard under all the budgets of a curve, as a suite sees it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball.evaluation.search import Search
from epsball.evaluation.shard import Shard
from epsball.threat.ball import Graded, Threat


@dataclass(frozen=True)
class Ladder:
    """A break counts at its own distance, and so at every budget from there up."""

    shard: Shard
    """It starts at the largest budget. Take a new search from it after any change of budget."""
    budgets: tuple[float, ...]
    """In rising order."""

    def stand(self, eps: float, only: Search | None = None) -> None:
        """Puts the shard at one budget, where the examples with no break that near are open."""
        referee = self.shard._referee
        referee.aim(Threat(referee.threat.norm, eps))
        if only is not None:
            referee.open &= torch.zeros_like(referee.open).index_fill_(0, only._index, True)

    def lower(self, search: Search) -> Tensor:
        """Opens each example at the largest budget below its nearest break, if there is one.

        The threat then has a `radius` for each row. Returns the rows of `search` that reopened.
        """
        referee = self.shard._referee
        budgets, before = referee.distance.new_tensor(self.budgets), search.unbroken
        radii = budgets[torch.searchsorted(budgets, referee.distance).sub_(1).clamp_(min=0)]
        referee.aim(Graded(referee.threat.norm, self.budgets[-1], radii))
        return (search.unbroken & ~before).nonzero()[:, 0]
