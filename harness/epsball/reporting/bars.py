"""Accuracies as horizontal bars, one group for each name."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from epsball.records.plots import COLOURS, COLUMN, drawing
from epsball.reporting.text import printable, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TITLE_WIDTH = 56
"""The letters that fit across a column."""
SHADES = {"Clean": "#BBBBBB", "Robust": COLOURS[0], "Certified": COLOURS[4], "Success": COLOURS[1]}


class Bar(NamedTuple):
    share: float
    interval: tuple[float, float] | None = None


def wrapped(title: str, inches: float = COLUMN) -> str:
    return textwrap.fill(printable(title), int(TITLE_WIDTH * inches / COLUMN))


@contextmanager
def named_rows(title: str, names: Sequence[str], height: float) -> Iterator[tuple[Figure, Axes]]:
    """Axes with a row of `height` inches for each name, which may have lines, and a legend."""
    labels = [[shortened(line, 26) for line in name.split("\n")] for name in names]
    height = max(height, 0.05 + 0.13 * max(map(len, labels)))
    with drawing(COLUMN, 1.25 + height * len(names)) as figure:
        axes = figure.subplots()
        yield figure, axes
        axes.set_yticks(range(len(names)), ["\n".join(lines) for lines in labels])
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.grid(axis="x")
        axes.set_axisbelow(True)
        figure.suptitle(wrapped(title))
        figure.legend(loc="outside lower center", ncols=3, frameon=False, columnspacing=1)


def accuracy_bars(
    title: str, names: Sequence[str], series: Mapping[str, Sequence[Bar | None]], axis: str = ""
) -> Figure:
    """`series` has the keys of `SHADES`. One with no bar is left out."""
    series = {label: bars for label, bars in series.items() if any(bars)}
    step = 0.8 / len(series)
    with named_rows(title, names, 0.07 + 0.085 * len(series)) as (figure, axes):
        for number, (label, bars) in enumerate(series.items()):
            offset = (number + 0.5) * step - 0.4
            drawn = {row + offset: bar for row, bar in enumerate(bars) if bar}
            shares = [100 * bar.share for bar in drawn.values()]
            axes.barh(list(drawn), shares, step, color=SHADES[label], label=label)
            for place, bar in drawn.items():
                if bar.interval:
                    axes.plot([100 * end for end in bar.interval], [place] * 2, "k", lw=0.7)
                    axes.plot(100 * bar.share, place, "ko", ms=2, clip_on=False)
        bounded = any(bar and bar.interval for bars in series.values() for bar in bars)
        axes.set(xlim=(0, 100), xlabel="Examples (%)" + ", 95% intervals" * bounded, ylabel=axis)
    return figure
