"""Certified accuracy against radius."""

from pathlib import Path

import numpy as np
from torch import Tensor

from epsball.records.plots import COLUMN, plotted
from epsball.records.run import RunRecord
from epsball.reporting.text import shortened


def radius_table(radius: Tensor) -> list[tuple[float, float]]:
    """The certified accuracy at up to a dozen round radii."""
    largest = float(radius.max())
    if largest < 1e-12:
        return []
    unit = 10 ** np.floor(np.log10(largest / 12))
    step = next(unit * k for k in (1, 2, 2.5, 5, 10) if unit * k * 12 >= largest)
    marks = [float(f"{mark:.3g}") for mark in np.arange(0, largest, step)]
    return [(mark, float((radius > mark).double().mean())) for mark in marks]


def plot_radii(radius: Tensor, record: RunRecord, path: Path) -> None:
    radii = np.concatenate([[0], np.sort(radius[radius > 0].cpu().numpy())])
    title = f"{shortened(record.model.name)}, {len(radius):,} examples"
    with plotted(path, (COLUMN, 2.6), title) as axes:
        axes.step(radii, 100 * np.arange(len(radii))[::-1] / len(radius), where="post")
        axes.set(xlabel=f"{record.threat.norm} radius", ylabel="Certified accuracy (%)")
        axes.set(xlim=(0, None), ylim=(0, 100))
