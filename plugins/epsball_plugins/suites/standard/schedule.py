"""The rounds that follow triage. They narrow and lengthen as the open pairs get harder."""

from typing import Literal, NamedTuple


class Kind(NamedTuple):
    """A kind of run. `size` is its first step in units of eps.

    A `wide` run takes the first half of its steps in a larger ball.
    """

    start: Literal["best", "vertex", "blocks", "wide"]
    softness: float
    size: float


BLURRED = Kind("vertex", 0.8, 2)
BLOCKS = Kind("blocks", 0.3, 2)
SHARP = Kind("vertex", 0.08, 2)
REFINE = Kind("best", 0.1, 1)
POLISH = Kind("best", 0, 0.25)


class Round(NamedTuple):
    kind: Kind
    steps: int
    share: float
    """Pairs for each example that survived triage, at effort 1. In L1 and L0, that is open."""


PHASES = {
    "short runs": (
        Round(REFINE, 3, 0.6),
        Round(BLURRED, 8, 0.35),
        Round(REFINE, 8, 0.2),
    ),
    "medium runs": (
        Round(BLOCKS, 16, 0.13),
        Round(BLURRED, 20, 0.1),
        Round(SHARP, 16, 0.08),
        Round(REFINE, 16, 0.08),
    ),
    "long runs": (
        Round(BLURRED, 40, 0.04),
        Round(BLOCKS, 40, 0.04),
        Round(SHARP, 40, 0.025),
        Round(BLURRED, 60, 0.02),
        Round(REFINE, 40, 0.025),
        Round(POLISH, 20, 0.025),
    ),
}

ONWARD = Kind("best", 0.2, 2)
FOGGED = Kind("vertex", 5, 2)
SHAKEN = Kind("best", 2, 1)
NARROWING = Kind("wide", 0.5, 2)
SPARSE_PHASES = {
    "short runs": (
        Round(ONWARD, 3, 7),
        Round(ONWARD, 5, 2.5),
        Round(FOGGED, 8, 1.5),
    ),
    "medium runs": (
        Round(NARROWING, 12, 2),
        Round(REFINE, 10, 1),
        Round(SHAKEN, 12, 1),
    ),
    "long runs": (
        Round(FOGGED, 24, 0.3),
        Round(NARROWING._replace(softness=4), 24, 0.5),
        Round(REFINE, 24, 0.4),
        Round(POLISH, 12, 0.2),
    ),
}
"""Wider, for L1 and L0. A few large changes are far from linear, so triage ranks pairs poorly."""

HAIRLINE = Kind("best", 0.002, 0.05)
HAIRLINE_GAP, HAIRLINE_STEPS, HAIRLINE_SHARE = 5e-4, 20, 0.02
"""A last run, for any pair so near a break that every other run steps over it."""

FEWEST_PAIRS = 2
"""In a round, so that an example in a small shard gets what it would get in a large one."""
SMALL_SHARD, SMALL_FACTOR = 64, 3

MOST_EXTRA_SWEEPS, PAYING_SHARE = 6, 0.08


def stand_for(survivors: int, extra: bool) -> int:
    """How many examples the rounds are sized for. Among few, more than the usual share are hard."""
    return max(survivors, (1 + extra) * min(SMALL_SHARD, SMALL_FACTOR * survivors))


def still_paying(before: int, left: int, sparse: bool) -> bool:
    """Whether enough of the survivors have just fallen to go through the phases again."""
    return left > 0 and before - left >= max(4 if sparse else 1, PAYING_SHARE * before)


class Payoffs:
    """Widens the kinds of run that have paid on this shard, and narrows the others."""

    def __init__(self) -> None:
        self._weights: dict[Kind, float] = {}
        self._seen: list[tuple[Kind, int, int]] = []

    def weight(self, kind: Kind) -> float:
        return self._weights.get(kind, 1)

    def note(self, kind: Kind, pairs: int, paid: int) -> None:
        self._seen.append((kind, pairs, paid))

    def review(self) -> None:
        """Compares the kinds within the phase that has just ended."""
        # Ten pairs' worth of prior keeps a narrow round from swinging its kind.
        rates = [(kind, (paid + 2) / (pairs + 10)) for kind, pairs, paid in self._seen]
        for kind, rate in rates:
            relative = rate * len(rates) / sum(other for _, other in rates)
            self._weights[kind] = min(1.5, max(0.6, (self.weight(kind) * relative) ** 0.5))
        self._seen.clear()
