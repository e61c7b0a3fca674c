"""Randomized smoothing (Cohen et al. 2019)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import ndtr, ndtri
from torch import Tensor

from epsball import Count, Positive, Task, Untargeted, VotingCertifier
from epsball_plugins.certifiers.binomial import Counts, at_least, at_most, log_evidence

Scores = Callable[[Tensor], Tensor]

NOISE_VALUES = {"cpu": 390_000, "cuda": 2**25}
"""The most noise that is held at once, however many draws are asked for."""
FIRST_DRAWS = 32
GROWTH = 1.2
"""From one look of the early test to the next."""
GIVE_UP = 0.005
"""A look gives up on an example that would have been certified with at most this chance."""
RECHECK_DRAWS, RECHECK_ALPHA = 1000, 1e-10
EXAMPLES_AT_ONCE = {"early": 200, "full": 4}


@dataclass(frozen=True)
class Smoothing(VotingCertifier):
    """Certifies the likeliest class under Gaussian noise, in L2 (Cohen et al. 2019).

    `sigma` should be the noise that the model was trained under. A certificate uses at most
    `draws`, and is false with probability at most `alpha`. A prediction uses at most `votes`.
    """

    norms = ("L2",)
    radii = True

    sigma: Positive = 0.25
    draws: Count = 100_000
    alpha: Annotated[float, Field(ge=1e-12, lt=0.5)] = 0.001
    two_sided: bool = False
    early: bool = True
    votes: Count = 10_000

    def failure_probability(self) -> float:
        return self.alpha

    def draw(self, x: Tensor) -> Tensor:
        return torch.add(x, torch.randn_like(x), alpha=self.sigma)

    def predict(self, model: Scores, x: Tensor) -> Tensor:
        """Cohen's test of the top two classes, tried on few draws first. The looks share alpha."""
        looks = [FIRST_DRAWS]
        while looks[-1] < self.votes:
            looks.append(6 * looks[-1])
        looks = [*looks[:-1], self.votes]
        winners = torch.full((len(x),), -1, device=x.device)
        rows, counts = torch.arange(len(x), device=x.device), None
        for drawn, total in zip([0, *looks], looks, strict=False):
            if not len(rows):
                break
            more = self.count(model, x[rows], total - drawn)
            counts = more if counts is None else counts + more
            top, classes = counts.topk(2, dim=1)
            first, second = top.cpu().numpy().T
            clear = at_least(first, first + second, self.alpha / 2 / len(looks)) > 0.5
            won = torch.from_numpy(clear).to(x.device)
            winners[rows[won]] = classes[won, 0]
            rows, counts = rows[~won], counts[~won]
        return winners

    def count(self, model: Scores, x: Tensor, draws: int) -> Tensor:
        """Each example's votes for each class. A tie or a NaN is a vote for none."""
        size, counts = max(1, NOISE_VALUES[x.device.type] // x[0].numel()), None
        for start in range(0, len(x) * draws, size):
            rows = torch.arange(start, min(start + size, len(x) * draws), device=x.device) // draws
            with torch.no_grad():
                scores = model(self.draw(x[rows]))
            votes = scores.argmax(1)
            if counts is None:
                counts = torch.zeros(len(x), scores.shape[1], dtype=torch.long, device=x.device)
            counts.index_put_((rows, votes), (~Untargeted(votes).met(scores)).long(), True)
        assert counts is not None
        return counts

    def run(self, task: Task) -> Tensor:
        reach = self.sigma * ndtri(self.alpha ** (1 / self.draws))
        if task.threat.eps >= reach:
            limit = f"{self.draws:,} draws at sigma {self.sigma:g} certify at most {reach:.3g}"
            task.search.flag("out-of-reach", f"{limit}, which is less than eps")
        if task.fixed and self.early and not self.two_sided:
            return task.in_batches(EXAMPLES_AT_ONCE["early"], self._decide)
        radius = partial(self._radius, self.draws, self.alpha, generous=False)
        return task.in_batches(EXAMPLES_AT_ONCE["full"], radius)

    def recheck(self, task: Task) -> Tensor:
        radius = partial(self._radius, RECHECK_DRAWS, RECHECK_ALPHA, generous=True)
        return task.in_batches(EXAMPLES_AT_ONCE["early"], radius)

    def _radius(self, draws: int, alpha: float, task: Task, generous: bool) -> Tensor:
        """The label is known beforehand, so no draws are spent on choosing the class."""
        below, above = (at_most, at_least) if generous else (at_least, at_most)
        counts, y = self.count(task.model, task.x, draws), task.y[:, None]
        hits = counts.gather(1, y)[:, 0].cpu().numpy()
        if self.two_sided:
            # A vote for none might have gone to the runner-up.
            rival = counts.scatter(1, y, 0).amax(1) + draws - counts.sum(1)
            runner_up = above(rival.cpu().numpy(), draws, alpha / 2)
            radius = (ndtri(below(hits, draws, alpha / 2)) - ndtri(runner_up)) / 2
        else:
            radius = ndtri(below(hits, draws, alpha))
        return torch.from_numpy(self.sigma * radius).clamp_min(0)

    def _decide(self, task: Task) -> Tensor:
        def hits(rows: Counts, draws: int) -> Counts:
            part = task[torch.from_numpy(rows).to(task.x.device)]
            counts = self.count(task.model, part.x, draws)
            return counts.gather(1, part.y[:, None])[:, 0].cpu().numpy()

        needed = float(ndtr(task.threat.eps / self.sigma))
        return torch.from_numpy(exceeds(hits, len(task), needed, self.draws, self.alpha))


def exceeds(
    hits: Callable[[Counts, int], Counts], n: int, chance: float, most: int, alpha: float
) -> NDArray[np.bool_]:
    """Which of `n` examples are shown to have a chance above `chance`, each within `most` draws.

    `hits(rows, draws)` makes new draws. Half of alpha goes to a test that may stop at any look, and
    half to Cohen's test on the last draw, which is the stronger one there.
    """
    shown = np.zeros(n, dtype=bool)
    if chance >= (alpha / 2) ** (1 / most):
        return shown
    passing = chance - ndtri(alpha / 2) * math.sqrt(chance * (1 - chance) / most)
    rows, seen, drawn = np.arange(n), np.zeros(n, dtype=np.int64), 0
    while len(rows) and drawn < most:
        more = min(most - drawn, max(FIRST_DRAWS, round((GROWTH - 1) * drawn)))
        seen, drawn = seen + hits(rows, more), drawn + more
        passed = log_evidence(seen, drawn, chance) >= math.log(2 / alpha)
        if drawn == most:
            passed |= at_least(seen, drawn, alpha / 2) > chance
        shown[rows[passed]] = True
        going = ~passed & (at_most(seen, drawn, GIVE_UP) >= passing)
        rows, seen = rows[going], seen[going]
    return shown
