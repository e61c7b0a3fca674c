"""Writes a plot atomically, in the format that its name asks for."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from epsball.errors import EpsballError
from epsball.records.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = ("png", "svg", "pdf")


@contextmanager
def plotted(path: Path, size: tuple[float, float], title: str) -> Iterator[Axes]:
    from matplotlib.figure import Figure

    kind = path.suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise EpsballError(f"A plot's name must end in one of {', '.join(FORMATS)}, not {path}.")
    figure = Figure(size, layout="constrained")
    yield (axes := figure.subplots())
    axes.set_title(title, parse_math=False, wrap=True)
    axes.grid(alpha=0.3)
    figure.savefig(content := io.BytesIO(), format=kind, dpi=150)
    write_atomically(path, content.getvalue())
