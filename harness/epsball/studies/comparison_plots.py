"""The plots of a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from epsball.records.plots import COLOURS, COLUMN, drawing
from epsball.reporting.bars import named_rows, wrapped
from epsball.reporting.text import shortened
from epsball.studies.transfer import Transfer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def attack_bars(title: str, rows: Sequence[Mapping[str, Any]], name_models: bool) -> Figure:
    """From the records of the table `attacks`."""
    from matplotlib.ticker import MaxNLocator

    names = [f"{row['model']}\n" * name_models + row["attack"] for row in rows]
    with named_rows(title, names, 0.2) as (figure, axes):
        places = np.arange(len(rows))
        breaks = np.array([row["breaks"] for row in rows])
        only = np.array([row["only"] or 0 for row in rows])
        axes.barh(places, breaks - only, 0.7, color=COLOURS[0], label="Breaks")
        own = axes.barh(
            places, only, 0.7, breaks - only, color=COLOURS[4], label="Only this attack's"
        )
        axes.bar_label(own, [f"{count:,}" for count in breaks], padding=2)
        axes.set(xlabel="Examples broken", xlim=(0, 1.2 * max(1, breaks.max())))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def transfer_map(title: str, names: Sequence[str], found: Transfer) -> Figure:
    rates, count = 100 * np.array(found.rates(), dtype=float), len(names)
    width = max(COLUMN, 1.5 + 0.4 * count)
    with drawing(width, width - 0.2) as figure:
        axes, labels = figure.subplots(), [shortened(name, 18) for name in names]
        image = axes.imshow(rates, vmin=0, vmax=100, aspect="auto")
        for (row, column), rate in np.ndenumerate(rates):
            words = "-" if np.isnan(rate) else f"{rate:.0f}%\nof {int(found.tried[row, column]):,}"
            ink = "white" if rate < 55 else "black"
            axes.text(column, row, words, color=ink, ha="center", va="center", size=7 - (count > 3))
        axes.set_xticks(range(count), labels, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(count), labels)
        axes.set(xlabel="Shown to", ylabel="Breaks of")
        figure.colorbar(image, label="Also fooled (%)", aspect=30)
        figure.suptitle(wrapped(f"Transfer on {title}", width))
    return figure
