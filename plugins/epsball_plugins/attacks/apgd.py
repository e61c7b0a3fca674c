"""Auto-PGD (Croce and Hein 2020): momentum, and a step size that halves when progress stalls."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from epsball import GOALS, Attack, Count, Loss, Region, Search, Slope, StepRule, assign, per_row
from epsball_plugins.attacks.apgd_l1 import climb_in_l1
from epsball_plugins.attacks.losses import log_odds, ratio_loss
from epsball_plugins.attacks.starts import on_sphere


def checkpoints(steps: int) -> dict[int, int]:
    """The iterates at which the step size is reviewed, each with the length of its window."""
    window, shrink, shortest = (max(int(share * steps), 1) for share in (0.22, 0.03, 0.06))
    found, at = {}, window
    while at < steps:
        found[at] = window
        window = max(window - shrink, shortest)
        at += window
    return found


class AutoStep(StepRule):
    def __init__(self, start: Tensor, eps: float, steps: int) -> None:
        self.windows = checkpoints(steps)
        self.size = start.new_full((len(start),), 2 * eps)
        self.previous = start
        self.best, self.best_direction = start.clone(), torch.zeros_like(start)
        self.best_loss = self.last_loss = self.reviewed_loss = self.size * 0 - torch.inf
        self.rises = torch.zeros_like(self.size)
        self.halved = torch.ones_like(self.size, dtype=torch.bool)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        direction = region.threat.norm.steepest(slope.gradient)
        better = slope.loss > self.best_loss
        assign(self.best, better, point)
        assign(self.best_direction, better, direction)
        self.best_loss = torch.where(better, slope.loss, self.best_loss)
        if number:
            self.rises += slope.loss > self.last_loss
        self.last_loss = slope.loss
        if number in self.windows:
            self._review(self.windows[number])
            point = assign(point.clone(), self.halved, self.best)
            assign(direction, self.halved, self.best_direction)
        ahead = region.project_(torch.addcmul(point, per_row(self.size, point), direction))
        if number:
            # point + 0.75 (ahead - point) + 0.25 (point - previous)
            ahead = region.project_(ahead.lerp_(self.previous.lerp(point, 2.0), 0.25))
        self.previous = point
        return ahead

    def _review(self, window: int) -> None:
        stalled = ~self.halved & (self.best_loss <= self.reviewed_loss)
        self.halved = (self.rises <= 0.75 * window) | stalled
        self.size = torch.where(self.halved, self.size / 2, self.size)
        self.reviewed_loss = self.best_loss
        self.rises.zero_()


def _climb(search: Search, loss: Loss, steps: int, draws: int | None) -> None:
    start = on_sphere(search)
    search.ascend(loss, start, AutoStep(start, search.threat.eps, steps), steps, draws=draws)


@dataclass(frozen=True)
class _APGD(Attack):
    norms = "Linf", "L2", "L1"
    goals = GOALS
    paper = "arxiv.org/abs/2003.01690"
    steps: Count = 100
    restarts: Count = 1
    draws: Count | None = None

    @abstractmethod
    def loss(self, search: Search, rank: int) -> Loss: ...

    def rounds(self, ways: int) -> int:
        return 1

    def run(self, search: Search) -> None:
        climb = climb_in_l1 if search.threat.norm == "L1" else _climb
        for rank in range(self.rounds(search.goal.ways(search.model.classes))):
            for _ in range(self.restarts):
                if left := search.remaining():
                    climb(left, self.loss(left, rank), self.steps, self.draws)

    def expected_passes(self, classes: int) -> float:
        return 2 * self.steps * self.restarts * self.rounds(classes - 1) * (self.draws or 1)


@dataclass(frozen=True)
class APGDCrossEntropy(_APGD):
    """Auto-PGD on cross-entropy (Croce and Hein 2020)."""

    def loss(self, search: Search, rank: int) -> Loss:
        odds = log_odds(search)
        # Log-odds and cross-entropy weigh the draws of a random model differently.
        if search.model.random and search.goal.name == "untargeted":
            return lambda logits, rows: softplus(odds(logits, rows))
        return odds


@dataclass(frozen=True)
class APGDRatio(_APGD):
    """Auto-PGD on the scale-free DLR loss (Croce and Hein 2020)."""

    def loss(self, search: Search, rank: int) -> Loss:
        return ratio_loss(search)


@dataclass(frozen=True)
class APGDTargeted(_APGD):
    """Auto-PGD towards each of the likeliest wrong classes in turn (Croce and Hein 2020)."""

    targets: Count = 9

    def loss(self, search: Search, rank: int) -> Loss:
        return ratio_loss(search, search.runners_up(rank + 1)[:, rank])

    def rounds(self, ways: int) -> int:
        return min(self.targets, ways)
