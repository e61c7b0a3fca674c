"""Random starts for the pairs that the rounds passed over."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from epsball_plugins.suites.standard.schedule import (
    BLOCKS,
    MOST_EXTRA_SWEEPS,
    REFINE,
    Kind,
)

if TYPE_CHECKING:
    from epsball_plugins.suites.standard.climbing import Climber

NEAR_GAP, NEAR_STEPS, NEAR_SHARE, FEWEST_NEAR = 0.2, 10, 0.25, 100
FAR = Kind("vertex", 1.5, 2)
TRIAL_EXAMPLES, TRIAL_STEPS, FAR_STEPS, REFINING_STEPS = 8, 12, 30, 16
SURPRISE = 0.4
"""Where the ranking holds, no short run leaves a far example less than this share of its margin."""
PAYING_SHARE = 0.02


def restart_near(climber: Climber, effort: float) -> None:
    """Every pair near a break, a batch at a time while that pays.

    Where eps is more than a model was trained for, there are far more of them than the rounds hold.
    """
    count = math.ceil(effort * max(FEWEST_NEAR, NEAR_SHARE * int(climber.search.open.sum())))
    while len((pairs := climber.pairs.neglected(NEAR_GAP, count))[0]):
        tried = climber.search[pairs[0]]
        before = tried.best
        climber.attack(BLOCKS, NEAR_STEPS, *pairs)
        if tried.best.equal(before):
            return


def restart_far(climber: Climber) -> None:
    """Tries a few examples that look safe, and all of them if one proves not to be.

    A model can be flat near an image and steep further out, as Linf training makes it in L2. Triage
    then gains little on an example that can be broken, and the rounds never come back to it.
    """
    if not surprised(climber):
        return
    for _ in range(MOST_EXTRA_SWEEPS):
        examples, targets = _nearest_pairs(climber)
        tried = climber.search[examples]
        before = tried.best
        climber.attack(FAR, FAR_STEPS, examples, targets)
        climber.run(REFINE, REFINING_STEPS, math.ceil(len(examples) / 3))
        if (tried.best != before).flatten(1).any(1).sum() < max(1, PAYING_SHARE * len(examples)):
            return


def surprised(climber: Climber) -> bool:
    """Whether a random start undoes the ranking, on one of a few examples that it puts far off."""
    examples, targets = _nearest_pairs(climber)
    first, count = len(examples) // 3, len(examples) - len(examples) // 3
    if not count:
        return False
    size = min(count, TRIAL_EXAMPLES)
    rows = first + torch.arange(size, device=examples.device) * count // size
    tried, lowest = climber.search[examples[rows]], climber.pairs.lowest
    known, before = tried.best, lowest[examples[rows]].amin(1)
    climber.attack(FAR, TRIAL_STEPS, examples[rows], targets[rows])
    fell = lowest[examples[rows]].amin(1) < SURPRISE * before
    return bool(fell.any()) or not tried.best.equal(known)


def _nearest_pairs(climber: Climber) -> tuple[Tensor, Tensor]:
    """The open examples from the nearest to the furthest, each with its most promising class."""
    pairs = climber.pairs
    gaps = pairs.gaps()
    nearest, order = gaps.amin(1).sort(stable=True)
    examples = order[nearest < torch.inf]
    return examples, (gaps * pairs.penalty).argmin(1)[examples]
