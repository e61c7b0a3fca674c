"""Auto-PGD in L1 (Croce and Hein 2021): sparse steps, whose sparsity follows the best point's."""

import torch
from torch import Tensor

from epsball import Loss, Region, Search, Slope, StepRule, Threat, ascend, assign, sort_rows_
from epsball_plugins.attacks.steps import inward

WIDER = {3: 0.3, 2: 0.3}
"""The run begins in balls this many times as wide, each for this share of its steps."""
REVIEW = 0.04
"""The share of a run between two reviews of the step size and the sparsity."""
THINNING = 1.5
SLOWING, SLOWEST = 1.5, 0.1


class SparseStep(StepRule):
    def __init__(self, start: Tensor, region: Region, steps: int) -> None:
        self.period = max(int(REVIEW * steps), 1)
        self.size = start.new_ones(len(start))  # In units of eps.
        self.changed = _changed(start, region)
        self.best, self.best_gradient = start.clone(), torch.zeros_like(start)
        self.best_loss = self.size - torch.inf

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        gradient, better = slope.gradient, slope.loss > self.best_loss
        assign(self.best, better, point)
        assign(self.best_gradient, better, gradient)
        self.best_loss = torch.where(better, slope.loss, self.best_loss)
        if number and number % self.period == 0:
            # While the best point is still thinning out, go back to it and take full steps.
            changed = _changed(self.best, region)
            thinner, self.changed = changed < 0.95 * self.changed, changed
            self.size = (self.size / SLOWING).clamp_min(SLOWEST).masked_fill(thinner, 1)
            point = assign(point.clone(), thinner, self.best)
            assign(gradient, thinner, self.best_gradient)
        flat = inward(gradient, point).flatten(1)
        strength = flat.abs()
        place = (flat.shape[1] - self.changed / THINNING).long().clamp(0, flat.shape[1] - 1)
        least = sort_rows_(strength.clone()).gather(1, place[:, None])
        chosen = torch.ge(strength, least.clamp_min_(1e-30), out=strength)
        share = self.size * region.threat.eps / chosen.sum(1).clamp_min_(1)
        move = chosen.mul_(flat.sign()).mul_(share[:, None])
        return region.project_(move.view_as(point).add_(point))


def _changed(point: Tensor, region: Region) -> Tensor:
    return (point - region.x).flatten(1).abs_().sign_().sum(1)


def climb_in_l1(search: Search, loss: Loss, steps: int, draws: int | None) -> None:
    point = torch.empty_like(search.x).normal_(generator=search.generator).add_(search.x)
    left = steps
    for times, share in WIDER.items():
        region, count = Threat("L1", times * search.threat.eps).around(search.x), int(share * steps)
        point = region.project_(point)
        rule = SparseStep(point, region, count)
        ascend(search.objective(loss, draws), region, point, rule, count)
        point, left = rule.best, left - count
    point = search.region.project_(point)
    search.ascend(loss, point, SparseStep(point, search.region, left), left, draws=draws)
