"""Draws the columns of a theory's table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from epsball.records.plots import MARKERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = Sequence[Mapping[str, Any]]


def column(rows: Rows, key: str, scale: float = 1) -> np.ndarray:
    """An empty cell becomes NaN, which is not drawn."""
    return np.array([np.nan if row[key] is None else scale * row[key] for row in rows])


def lines(axes: Axes, rows: Rows, x: str, labels: Mapping[str, str], scale: float = 1) -> None:
    """One line for each key of `labels`. Hollow markers keep lines that coincide in sight."""
    for key, label in labels.items():
        marker = MARKERS[len(axes.lines) % len(MARKERS)]
        points = column(rows, x), column(rows, key, scale)
        axes.plot(*points, marker=marker, markersize=5, fillstyle="none", linewidth=1, label=label)
    axes.grid(visible=True)


def logarithmic(axes: Axes, which: str) -> None:
    """Makes `x`, `y` or `xy` logarithmic, with plain numbers, since the style has no formulas."""
    axes.set(**{f"{name}scale": "log" for name in which})
    for name in which:
        axis = getattr(axes, f"{name}axis")
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")


def whiskers(rows: Rows, key: str) -> np.ndarray:
    """How far the interval of an accuracy reaches below and above it, in points."""
    middle, low, high = (column(rows, key + end, 100) for end in ("", "_low", "_high"))
    return np.array([middle - low, high - middle]).clip(0)
