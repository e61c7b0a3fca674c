"""Confidence intervals for an accuracy."""

from scipy.special import betaincinv


def interval(accuracy: float, n: int, confidence: float = 0.95) -> tuple[float, float]:
    """The Clopper-Pearson interval for an accuracy measured on `n` examples.

    It also serves a mean of per-example chances, whose variance is no larger.
    """
    right, tail = accuracy * n, (1 - confidence) / 2
    low = betaincinv(right, n - right + 1, tail) if right > 0 else 0.0
    high = betaincinv(right + 1, n - right, 1 - tail) if right < n else 1.0
    return float(low), float(high)
