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

    _STEMS = "budgets", "surface"

    result: Result
    name: str
    class_names: Sequence[str]
    labels: Tensor
    """Of all the run's examples."""
    index: list[int]
    """The examples that are shown."""
    clean: list[Seen]
    attacked: list[Seen | None]
    """Their breaks within the run's eps, whichever search found them."""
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

    @property
    def missed(self) -> list[int]:
        """The examples that the run left standing, and the other budgets broke within its eps."""
        pairs, verdicts = zip(self.index, self.attacked, strict=True), self.result.record.verdicts
        return sorted({number for number, seen in pairs if seen and verdicts[number] == "o"})

    @property
    def robust_accuracy(self) -> float | None:
        """The run's, without the examples that it `missed`."""
        own = self.result.robust_accuracy
        return min(own, share(self._standing)) if own and self.missed else own

    def tables(self) -> list[Table]:
        budgets = [self._by_budget(self.budgets)] if self.budgets else []
        return [self._examples(), *budgets, self._classes()]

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
        own = {
            "clean_accuracy": self.result.clean_accuracy,
            "robust_accuracy": self.robust_accuracy,
            "missed": self.missed,
            "magnification": self.magnification,
        }
        return own | super().summary()

    @property
    def _broken(self) -> Tensor:
        broken = self.result.broken.cpu().clone()
        broken[self.missed] = True
        return broken

    @property
    def _standing(self) -> Tensor:
        return self.result.robust.cpu() & ~self._broken

    @property
    def _warning(self) -> str:
        """For the end of a title."""
        count = len(self.missed) * self.result.record.attacked
        return f", with {count} break{'s' * (count > 1)} that the run missed" * bool(count)

    def _correction(self) -> list[str]:
        result = self.result
        if not (self.missed and self.budgets and result.record.attacked):
            return []
        # Other draws may turn an example that is on the edge.
        verb = "may be" if result.record.model.random else "is"
        wrong = (
            f"success rate {verb} too low"
            if result.robust_accuracy is None
            else f"robust accuracy of {result.robust_accuracy:.2%} {verb} too high"
        )
        return [
            f"The run's {wrong}: within its eps, {self.budgets.search} broke examples that it had "
            f"left ({', '.join(map(str, self.missed))}). They count as broken here, but only the "
            "examples shown were attacked again. Evaluate again with that search."
        ]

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
        return image_grid(title + self._warning, rows, self._headers(), tiles)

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
        return image_grid(title + self._warning, self._headers(), columns, tiles)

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
            rows[-1].append(found.distance if (found := self.attacked[place]) else None)
        notes = self._correction() + [f"Flag: {flag}" for flag in self.result.flags]
        return Table(
            "examples", f"{self.name} on {scope(self.result.record)}", columns, rows, notes
        )

    def _by_budget(self, budgets: Budgets) -> Table:
        columns = [Column("example", "Example", str), Column("label", "Label")]
        columns += [Column(f"eps {eps}", f"eps {eps}") for eps in map(fraction, budgets.breaks)]
        rows: list[list[Cell]] = []
        for place, found in enumerate(zip(*budgets.breaks.values(), strict=True)):
            classes = [self.class_names[seen.predicted] if seen else None for seen in found]
            rows.append([self.index[place], self._label(place), *classes])
        title = f"The class of each break under {budgets.search}, in {self.result.threat.norm}"
        return Table("budgets", title, columns, rows)

    def _classes(self) -> Table:
        result, record = self.result, self.result.record
        targeted, labels = record.target is not None, self.labels
        correct = result.verdicts.cpu() != Verdict.MISCLASSIFIED
        tried = correct & (labels != result.target.cpu()) if result.target is not None else None
        outcome = self._broken if targeted else self._standing
        rows: list[list[Cell]] = []
        for label in labels.unique().tolist():
            own = labels == label
            counted = own if tried is None else own & tried
            held = outcome[counted]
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
        return Table("classes", f"By class{self._warning}", columns, rows, notes)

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
        return accuracy_bars(title + self._warning, [row[0] for row in rows], series, "Class")
