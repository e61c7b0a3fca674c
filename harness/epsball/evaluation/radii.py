"""Certified accuracy against radius."""

import io
from pathlib import Path

import numpy as np
from torch import Tensor

from epsball.errors import EpsballError
from epsball.records.files import write_atomically
from epsball.records.run import RunRecord

FORMATS = ("png", "svg", "pdf")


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
    from matplotlib.figure import Figure

    kind = path.suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise EpsballError(f"A plot's name must end in one of {', '.join(FORMATS)}, not {path}.")
    radii = np.concatenate([[0], np.sort(radius[radius > 0].cpu().numpy())])
    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    axes.step(radii, 100 * np.arange(len(radii))[::-1] / len(radius), where="post")
    axes.set(xlabel=f"{record.threat.norm} radius", ylabel="Certified accuracy (%)")
    axes.set(xlim=(0, None), ylim=(0, 100))
    axes.set_title(f"{record.model.name}, {len(radius):,} examples", parse_math=False, wrap=True)
    axes.grid(alpha=0.3)
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150)
    write_atomically(path, content.getvalue())
