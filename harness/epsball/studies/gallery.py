"""What `pictures` returns: some examples under attack, and the results by class."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from torch import Tensor

from epsball.evaluation.referee import Verdict
from epsball.evaluation.result import Result
from epsball.intervals import interval
from epsball.options import fraction
from epsball.records.run import RunRecord
from epsball.reporting.bars import Bar, accuracy_bars
from epsball.reporting.report import Report
from epsball.reporting.result import scope
from epsball.reporting.tables import PERCENT, SHORT, WHOLE, Cell, Column, Table
from epsball.reporting.text import shortened
from epsball.studies import naming
from epsball.studies.contender import share
from epsball.studies.looking import Seen, Surface
from epsball.studies.picture_plots import RIGHT, WRONG, Tile, image_grid, surface_map

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CLASSES = 20
"""In the plot. The table has them all."""
NAME = 12
"""The letters of a class's name that fit beneath an image."""


def search_name(record: RunRecord) -> str:
    return "the suite " * bool(record.suite) + (naming.searches([record])[0] or "no attack")


@dataclass(frozen=True)
class Budgets:
    """The same examples at several budgets."""

    search: str
    breaks: dict[float, list[Seen | None]]
    """By rising eps, each example's break if it has one."""


@dataclass(frozen=True, repr=False)
class Gallery(Report):
    """`figures()` has `examples`, `budgets`, `classes` and `surface`."""

    result: Result
    name: str
    class_names: Sequence[str]
    labels: Tensor
    """Of all the run's examples."""
    index: list[int]
    """The examples that are shown."""
    clean: list[Seen]
    attacked: list[Seen | None]
    magnify: float | None
    budgets: Budgets | None
    surface: Surface | None

    @property
    def magnification(self) -> float:
        """By default the largest round factor that clips no perturbation."""
        largest = max(float(delta.abs().max()) for delta in self._perturbations())
        if self.magnify or not largest:
            return self.magnify or 1
        most = 0.5 / largest * (1 + 1e-6)
        unit = 10.0 ** math.floor(math.log10(most)) / 2
        return float(f"{unit * (most // unit):.2g}")

    def tables(self) -> list[Table]:
        return [self._examples(), self._classes()]

    def figures(self) -> dict[str, Figure]:
        figures = {"examples": self._grid()}
        if self.budgets:
            figures["budgets"] = self._ladder(self.budgets)
        figures["classes"] = self._class_bars()
        if self.surface:
            title = f"{self.name} around example {self.index[0]}, of class {self._label(0)}"
            figures["surface"] = surface_map(title, self.surface, self.result.target is not None)
        return figures

    def summary(self) -> dict[str, object]:
        figures = self.result.record.model_dump(include={"clean_accuracy", "robust_accuracy"})
        return figures | {"magnification": self.magnification} | super().summary()

    def _label(self, place: int) -> str:
        return self.class_names[int(self.labels[self.index[place]])]

    def _perturbations(self) -> list[Tensor]:
        pairs = zip(self.clean, self.attacked, strict=True)
        return [(after or before).image - before.image for before, after in pairs]

    def _tile(self, place: int, seen: Seen | None) -> Tile:
        if seen is None:
            verdict = self.result.record.verdicts[self.index[place]]
            words = {"m": "wrong already", "c": "certified"}.get(verdict, "no break found")
            return Tile(self.clean[place].image, words, faded=True)
        name = shortened(self.class_names[seen.predicted], NAME)
        marks = [] if seen.confidence is None else [f"{seen.confidence:.0%}"]
        caption = f"{name}\n{' '.join(marks + ['detected'] * seen.detected)}".strip()
        right = seen.predicted == self.labels[self.index[place]] and not seen.detected
        return Tile(seen.image, caption, RIGHT if right else WRONG)

    def _headers(self) -> list[str]:
        return [shortened(self._label(place), NAME) for place in range(len(self.index))]

    def _grid(self) -> Figure:
        factor, places = self.magnification, range(len(self.index))
        tiles = [
            [self._tile(place, self.clean[place]) for place in places],
            [Tile(0.5 + factor * delta) for delta in self._perturbations()],
            [self._tile(place, self.attacked[place]) for place in places],
        ]
        rows = ["Clean", f"Change \N{MULTIPLICATION SIGN}{factor:g}", "Adversarial"]
        title = f"{self.name} under {search_name(self.result.record)}, {self.result.threat}"
        return image_grid(title, rows, self._headers(), tiles)

    def _ladder(self, budgets: Budgets) -> Figure:
        tiles = []
        for place, clean in enumerate(self.clean):
            found = [column[place] for column in budgets.breaks.values()]
            wrong = self.result.record.verdicts[self.index[place]] == "m"
            unbroken = Tile(clean.image, "wrong already" if wrong else "no break found", faded=True)
            row = [self._tile(place, seen) if seen else unbroken for seen in found]
            tiles.append([self._tile(place, clean), *row])
        columns = ["Clean", *(f"eps {fraction(eps)}" for eps in budgets.breaks)]
        title = f"{self.name} under {budgets.search}, in {self.result.threat.norm}"
        return image_grid(title, self._headers(), columns, tiles)

    def _examples(self) -> Table:
        columns = [
            Column("example", "Example", str),
            Column("label", "Label"),
            Column("clean_class", "Clean"),
            Column("clean_confidence", "Confidence", PERCENT),
            Column("adversarial_class", "Adversarial"),
            Column("adversarial_confidence", "Confidence", PERCENT),
            Column("distance", "Distance", SHORT),
        ]
        rows: list[list[Cell]] = []
        for place, number in enumerate(self.index):
            rows.append([number, self._label(place)])
            for seen in (self.clean[place], self.attacked[place]):
                rows[-1] += (
                    [self.class_names[seen.predicted], seen.confidence] if seen else [None] * 2
                )
            rows[-1].append(float(self.result.distance[number]) if self.attacked[place] else None)
        notes = [f"Flag: {flag}" for flag in self.result.flags]
        return Table(
            "examples", f"{self.name} on {scope(self.result.record)}", columns, rows, notes
        )

    def _classes(self) -> Table:
        result, record = self.result, self.result.record
        targeted, labels = record.target is not None, self.labels
        correct = result.verdicts.cpu() != Verdict.MISCLASSIFIED
        tried = correct & (labels != result.target.cpu()) if result.target is not None else None
        rows: list[list[Cell]] = []
        for label in labels.unique().tolist():
            own = labels == label
            counted = own if tried is None else own & tried
            held = (result.broken if targeted else result.robust).cpu()[counted]
            figure = share(held) if record.attacked and len(held) else None
            ends = (None, None) if figure is None else interval(figure, len(held))
            proven = (
                None if record.certified_accuracy is None else share(result.certified.cpu()[own])
            )
            name = self.class_names[label]
            rows.append([name, int(own.sum()), share(correct[own]), figure, *ends, proven])
        headline = ("success_rate", "Success") if targeted else ("robust_accuracy", "Robust")
        columns = [
            Column("class", "Class"),
            Column("examples", "Examples", WHOLE),
            Column("clean_accuracy", "Clean", PERCENT),
            Column(*headline, PERCENT, record.attacked),
            Column("low", "95% from", PERCENT, record.attacked),
            Column("high", "to", PERCENT, record.attacked),
            Column(
                "certified_accuracy", "Certified", PERCENT, record.certified_accuracy is not None
            ),
        ]
        notes = [
            "The model is random, so each example counts by its majority."
        ] * record.model.random
        return Table("classes", "By class", columns, rows, notes)

    def _class_bars(self) -> Figure:
        table = self._classes()
        rows: list[Any] = list(table.rows)
        kind, title = table.columns[3].title, f"{self.name} on {scope(self.result.record)}"
        if len(rows) > MOST_CLASSES:
            title += f": the {MOST_CLASSES} weakest of {len(rows):,} classes"
            sign = 1 if kind == "Robust" else -1
            rows = sorted(rows, key=lambda row: (sign * (row[3] or 0), row[2]))[:MOST_CLASSES]
        series: dict[str, Sequence[Bar | None]] = {
            "Clean": [Bar(row[2]) for row in rows],
            kind: [None if row[3] is None else Bar(row[3], (row[4], row[5])) for row in rows],
            "Certified": [None if row[6] is None else Bar(row[6]) for row in rows],
        }
        return accuracy_bars(title, [row[0] for row in rows], series, "Class")
