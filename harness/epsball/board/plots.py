"""A track's plot of clean against robust accuracy."""

import hashlib
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from epsball.board.standings import Standings
from epsball.records.entry import Entry
from epsball.records.plots import COLOURS, COLUMN, drawing, rendered

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TOP = 1.005
"""Where a stretched axis would reach infinity."""
LABEL = 0.03, 0.045
"""The room that a rank's label takes, as shares of the axes."""
SIDES = (0, 1), (0, -1), (1, 0), (-1, 0)
MOST_LABELS = 60


@dataclass(frozen=True)
class Plot:
    title: str
    measure: str
    points: list[tuple[int, float, float, float | None]]
    """Rank, and clean, best-known and certified accuracy."""

    @classmethod
    def of(cls, one: Standings) -> Self:
        points = [
            (
                rank,
                row.entry.clean_accuracy,
                row.best_known,
                row.entry.certified_accuracy if isinstance(row.entry, Entry) else None,
            )
            for rank, row in one.ranked
        ]
        measure = "Mean accuracy when corrupted" if one.track.corruptions else "Robust accuracy"
        return cls(one.track.title, measure, points)

    @property
    def mark(self) -> str:
        """Stored in the picture, to tell whether it is stale: its bytes depend on matplotlib."""
        return hashlib.sha256(ascii(self).encode()).hexdigest()

    def png(self) -> bytes:
        from PIL import Image, PngImagePlugin

        (notes := PngImagePlugin.PngInfo()).add_text("epsball", self.mark)
        with Image.open(io.BytesIO(self._drawn())) as picture:
            picture.convert("RGB").quantize(128).save(content := io.BytesIO(), "png", pnginfo=notes)
        return content.getvalue()

    def _drawn(self) -> bytes:
        _, clean, robust, _ = zip(*self.points, strict=True)
        proven = [(x, lower) for _, x, _, lower in self.points if lower is not None]
        with drawing(2 * COLUMN, COLUMN) as figure:
            axes = figure.subplots()
            axes.scatter(clean, robust, 14, COLOURS[0], label="Best known", zorder=3)
            if proven:
                across, lower = zip(*proven, strict=True)
                axes.scatter(across, lower, 22, COLOURS[1], marker="^", label="Certified")
                axes.legend()
            axes.set(xlabel="Clean accuracy", ylabel=self.measure)
            axes.set_title(f"{self.title}. The numbers are ranks")
            if max(clean) > 0.95 and len(set(clean)) > 1:
                _stretch(axes)
            axes.margins(0.05, 0.1)
            axes.grid()
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
            axes.autoscale_view()
            to_shares = (axes.transScale + axes.transLimits).transform
            taken = [tuple(to_shares(point)) for point in zip(clean, robust, strict=True)]
            for (rank, *_), spot in zip(self.points[:MOST_LABELS], list(taken), strict=False):
                if free := _free(spot, taken):
                    taken.append(free)
                    axes.text(*free, str(rank), transform=axes.transAxes, ha="center", va="center")
        return rendered(figure, "png")


def _stretched(share: Any) -> Any:
    return -np.log(np.maximum(TOP - share, 1e-9))


def _stretch(axes: "Axes") -> None:
    """Spreads out the clean accuracies near 100%, where MNIST's rows crowd."""
    from matplotlib.ticker import FixedLocator

    axes.set_xscale("function", functions=(_stretched, lambda u: TOP - np.exp(-u)))
    axes.xaxis.set_major_locator(FixedLocator([0, 0.4, 0.6, 0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 1]))
    axes.set_xlabel("Clean accuracy, stretched towards 100%")


def _free(spot: tuple[float, ...], taken: list[tuple[float, ...]]) -> tuple[float, float] | None:
    """A place beside `spot` for its label, if a crowd leaves one."""
    width, height = LABEL
    for across, up in SIDES:
        x, y = spot[0] + 0.8 * across * width, spot[1] + 0.8 * up * height
        if all(abs(x - a) > 0.79 * width or abs(y - b) > 0.75 * height for a, b in taken):
            return x, y
    return None
