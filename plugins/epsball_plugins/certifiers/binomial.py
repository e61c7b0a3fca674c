"""Confidence bounds and tests on the chance behind `hits` in `draws`."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincc, betaincinv, betaln, xlog1py, xlogy

Counts = NDArray[np.int64]
Chances = NDArray[np.float64]


def at_least(hits: Counts, draws: Counts | int, alpha: float) -> Chances:
    """The Clopper-Pearson lower bound, which is too high with probability at most `alpha`."""
    return np.where(hits > 0, betaincinv(np.maximum(hits, 1), draws - hits + 1, alpha), 0.0)


def at_most(hits: Counts, draws: Counts | int, alpha: float) -> Chances:
    return 1 - at_least(draws - hits, draws, alpha)


def log_evidence(hits: Counts, draws: int, chance: float) -> Chances:
    """The log likelihood ratio of a uniform mixture of higher chances against `chance`.

    If the true chance is at most `chance`, the ratio is a supermartingale that starts at 1. By
    Ville's inequality it then ever reaches 1 / alpha with probability at most alpha.
    """
    a, b = hits + 1, draws - hits + 1
    with np.errstate(divide="ignore"):
        mixture = betaln(a, b) + np.log(betaincc(a, b, chance)) - np.log1p(-chance)
    evidence: Chances = mixture - xlogy(hits, chance) - xlog1py(draws - hits, -chance)
    return evidence
