"""One style for every plot, and atomic writes in the format that a file's name asks for."""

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
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which readers with any kind of colour blindness can tell apart."""
MARKERS = "os^DvPX*"
"""One more than the colours, so that many series pass before a pair of the two repeats."""
COLUMN = 3.5
"""The width of a column of a paper, in inches."""
UNDATED = {"png": {"Software": None}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def styled(formulas: bool = False) -> Iterator[None]:
    """Ignores the user's own settings, and keeps a name with a dollar sign from being a formula."""
    from cycler import cycler
    from matplotlib import style

    settings = {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.titlesize": "medium",
        "figure.constrained_layout.use": True,
        "figure.titlesize": "medium",
        "font.size": 8,
        "grid.alpha": 0.3,
        "image.cmap": "cividis",
        "svg.hashsalt": "epsball",
        "text.parse_math": formulas,
    }
    with style.context(["default", settings]):
        yield


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """An empty figure, to be drawn on inside the block. Its size is in inches."""
    from matplotlib.figure import Figure

    with styled():
        yield (figure := Figure((width, height)))
        _allow_powers(figure)


def _allow_powers(figure: Figure) -> None:
    """Ticks that matplotlib words itself may be formulas, as a log scale's are. Names are not."""
    from matplotlib.category import StrCategoryFormatter
    from matplotlib.ticker import FixedFormatter, FuncFormatter

    naming = FixedFormatter, FuncFormatter, StrCategoryFormatter
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        for ticks, formatter in (
            (axis.get_major_ticks(), axis.get_major_formatter()),
            (axis.get_minor_ticks() or axis.minorTicks, axis.get_minor_formatter()),
        ):
            for label in (label for tick in ticks for label in (tick.label1, tick.label2)):
                label.set_parse_math(not isinstance(formatter, naming))


def check_format(kind: str) -> str:
    if kind.lower() not in FORMATS:
        raise EpsballError(f"A plot's format is one of {', '.join(FORMATS)}, not {kind!r}.")
    return kind.lower()


def rendered(figure: Figure, kind: str) -> bytes:
    """The same bytes each time, with one version of matplotlib."""
    kind, content = check_format(kind), io.BytesIO()
    with styled(formulas=True):  # The only text that is still to be made is further ticks.
        figure.savefig(content, format=kind, dpi=200, metadata=UNDATED[kind])
    return content.getvalue()


def save_plot(figure: Figure, path: Path) -> None:
    write_atomically(path, rendered(figure, path.suffix.removeprefix(".")))


@contextmanager
def plotted(path: Path, size: tuple[float, float], title: str) -> Iterator[Axes]:
    """One pair of axes, written to `path` after the block."""
    with drawing(*size) as figure:
        yield (axes := figure.subplots())
        axes.set_title(title, wrap=True)
        axes.grid()
    save_plot(figure, path)
