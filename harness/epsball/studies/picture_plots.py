"""Draws grids of images, and a loss surface."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from epsball.options import fraction
from epsball.records.plots import COLOURS, COLUMN, drawing
from epsball.reporting.bars import wrapped
from epsball.studies.looking import Surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RIGHT, WRONG, QUIET = COLOURS[0], COLOURS[1], "#555555"
TILE = 0.92
"""The width of one image with its gap, in inches."""


class Tile(NamedTuple):
    image: Tensor
    caption: str = ""
    colour: str = QUIET
    faded: bool = False


def image_grid(
    title: str, rows: Sequence[str], columns: Sequence[str], tiles: Sequence[Sequence[Tile]]
) -> Figure:
    """Each tile's caption lies beneath it. A wrong answer is bold, so colour is not needed."""
    height, width = tiles[0][0].image.shape[-2:]
    shape = min(2, max(0.85, height / width))
    lines = [max(len(tile.caption.splitlines()) for tile in row) for row in tiles]
    inches = max(COLUMN, 0.4 + TILE * len(columns))
    heading = wrapped(title, inches)
    words = 0.135 * (sum(lines) + heading.count("\n") + max(c.count("\n") for c in columns))
    with drawing(inches, 0.45 + words + len(rows) * (0.08 + 0.9 * TILE * shape)) as figure:
        figure.get_layout_engine().set(w_pad=0.02, h_pad=0.03, wspace=0, hspace=0)  # type: ignore[call-arg, union-attr]
        grid = figure.subplots(len(rows), len(columns), squeeze=False)
        for (row, column), axes in np.ndenumerate(grid):
            tile = tiles[row][column]
            axes.imshow(
                _pixels(tile.image), interpolation="nearest", alpha=0.3 if tile.faded else 1
            )
            axes.set(xticks=[], yticks=[], frame_on=False)
            weight = "bold" if tile.colour == WRONG else "normal"
            axes.set_xlabel(tile.caption, color=tile.colour, size=7.5, weight=weight, labelpad=2)
            axes.set_ylabel("" if column else rows[row])
            axes.set_title("" if row else columns[column], pad=3)
        figure.suptitle(heading)
    return figure


def _pixels(image: Tensor) -> np.ndarray:
    channels = image.reshape(-1, *image.shape[-2:]).float().clamp(0, 1)
    colour = channels if len(channels) == 3 else channels.mean(0).expand(3, -1, -1)
    return colour.permute(1, 2, 0).numpy()


def surface_map(title: str, found: Surface, targeted: bool) -> Figure:
    from matplotlib.patheffects import withStroke

    steps, eps, norm = found.steps.numpy(), found.unit.eps, found.unit.norm
    margin = found.margin.clamp(-1e9, 1e9).numpy()
    outlined: dict[str, Any] = {"mec": "black", "mew": 0.7, "ls": "none"}
    with drawing(COLUMN, 3.3) as figure:
        axes = figure.subplots()
        filled = axes.contourf(steps, steps, np.ma.masked_invalid(found.loss.numpy()), 20)
        axes.plot(0, 0, "o", color="white", label="Clean", **outlined)
        if found.reached:
            axes.plot(found.reached, 0, "X", color=WRONG, ms=7, label="Break", **outlined)
        if margin.min() < 0 < margin.max():
            edge: dict[str, Any] = {"path_effects": [withStroke(linewidth=2.4, foreground="black")]}
            axes.contour(steps, steps, margin, [0], colors="white", linewidths=1).set(**edge)
            axes.plot([], [], color="white", lw=1, label="Class boundary", **edge)
        ticks = [-eps, 0, eps], [f"\N{MINUS SIGN}{fraction(eps)}", "0", fraction(eps)]
        axes.set_xticks(*ticks)
        axes.set_yticks(*ticks, rotation=90, va="center")
        way = "Towards the break" if found.reached else "Along the gradient"
        axes.set(xlabel=f"{way} ({norm})", ylabel=f"In a random direction ({norm})")
        goal = "the target" if targeted else "a wrong class"
        figure.colorbar(filled, label=f"Loss: the log-odds of {goal}", aspect=30)
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        figure.suptitle(wrapped(title))
    return figure
