"""Whether two models differ on the same examples."""

from collections.abc import Sequence

from scipy.special import bdtr


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided p-value, from the examples on which just one of the two holds."""
    if only_first == only_second:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(only_first, only_second), only_first + only_second, 0.5)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Each p-value, raised so that the chance of any false finding stays below the level."""
    adjusted, highest = list(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[place]))
        adjusted[place] = highest
    return adjusted
