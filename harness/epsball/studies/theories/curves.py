"""Draws the columns of a theory's table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from epsball.records.plots import MARKERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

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


def label_points(axes: Axes, labels: Sequence[tuple[str, float, float]]) -> None:
    """Writes each text in the nearest free place beside its point. Call it when all is drawn."""
    from matplotlib.transforms import Bbox

    axes.figure.canvas.figure.draw_without_rendering()
    frame, scale = axes.get_window_extent(), axes.figure.dpi / 72
    centres = axes.transData.transform([point for _, *point in labels])
    taken = [Bbox([centre, centre]).padded(3 * scale) for centre in centres]

    def faults(label: Text, own: np.ndarray, rise: int, right: int, up: int) -> tuple[bool, bool]:
        """Moves the label. Whether it is then in the way, and whether nearer to another point."""
        sides = {"ha": "left" if right > 0 else "right", "va": "bottom" if up > 0 else "top"}
        label.set(position=(4 * right, rise * up), **sides)
        corners = (box := label.get_window_extent()).corners()
        gaps = np.linalg.norm(np.array([own, *centres]) - corners.mean(0), axis=1)
        return box.count_overlaps(taken) > 0 or frame.count_contains(corners) < 4, gaps[
            0
        ] > gaps.min()

    places = list(product(range(4, 44, 10), (1, -1), (1, -1)))
    for (words, x, y), own in zip(labels, centres, strict=True):
        label = axes.annotate(words, (x, y), (0, 0), textcoords="offset points", in_layout=False)
        found = [faults(label, own, *place) for place in places]
        faults(label, own, *places[found.index(min(found))])
        taken.append(label.get_window_extent())


def whiskers(rows: Rows, key: str) -> np.ndarray:
    """How far the interval of an accuracy reaches below and above it, in points."""
    middle, low, high = (column(rows, key + end, 100) for end in ("", "_low", "_high"))
    return np.array([middle - low, high - middle]).clip(0)
