"""What `compare` returns: attacks, models, their pairs and their transfer, as tables and plots."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

from torch import Tensor

from epsball.evaluation.result import Result
from epsball.intervals import interval
from epsball.reporting.bars import Bar, accuracy_bars
from epsball.reporting.report import Report
from epsball.reporting.result import scope
from epsball.reporting.tables import PERCENT, SHORT, WHOLE, Cell, Column, Table
from epsball.studies.comparison_plots import attack_bars, transfer_map
from epsball.studies.contender import Contender, share
from epsball.studies.paired import holm, mcnemar
from epsball.studies.transfer import Transfer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.05
UNION = "(union)"


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Attacks side by side where a model has several, and models where there are several."""

    _STEMS = "models", "pairs", "transfer", "transfer_examples", "attacks"

    contenders: list[Contender]
    transfer: Transfer | None
    notes: list[str]

    @property
    def results(self) -> dict[str, dict[str, Result]]:
        """Each run, by its model's name and then its attack's."""
        return {contender.name: contender.runs for contender in self.contenders}

    def tables(self) -> list[Table]:
        tables = [self._models(), self._pairs()] if len(self.contenders) > 1 else []
        return tables + self._transfers() + [self._attacks()] * self._several_attacks

    def figures(self) -> dict[str, Figure]:
        names, figures = [contender.name for contender in self.contenders], {}
        if len(names) > 1:
            n = self.contenders[0].first.n
            clean = [Bar(contender.first.clean_accuracy) for contender in self.contenders]
            robust = [Bar(figure, interval(figure, n)) for _, figure in self._standing]
            figures["models"] = accuracy_bars(
                self._scope, names, {"Clean": clean, "Robust": robust}
            )
        if self.transfer:
            figures["transfer"] = transfer_map(self._scope, names, self.transfer)
        if self._several_attacks:
            title = self._scope if len(names) > 1 else f"{names[0]} on {self._scope}"
            figures["attacks"] = attack_bars(title, self._attacks().records(), len(names) > 1)
        return figures

    @property
    def _scope(self) -> str:
        record = self.contenders[0].record
        return scope(record) + f", target {record.target}" * (record.target is not None)

    @property
    def _several_attacks(self) -> bool:
        return any(len(contender.runs) > 1 for contender in self.contenders)

    @cached_property
    def _standing(self) -> list[tuple[Tensor, float]]:
        """Each model's survivors and robust accuracy. A break counts wherever it came from."""
        found = []
        for place, contender in enumerate(self.contenders):
            robust = contender.robust
            if self.transfer:
                robust = robust & ~self.transfer.broken[place]
            own = contender.robust_accuracy if contender.record.model.random else None
            found.append((robust, share(robust) if own is None else own))
        return found

    def _findings(self) -> list[str]:
        """What bears on the figures. The first table carries it."""
        notes = list(self.notes)
        for contender in self.contenders:
            flags = dict.fromkeys(flag for run in contender.runs.values() for flag in run.flags)
            notes += [f"Flag on {contender.name}: {flag}" for flag in flags]
        if any(contender.record.model.random for contender in self.contenders):
            notes.append(
                "A random model's counts and tests use each example's majority. Its accuracy is "
                "a mean chance, and a union's is the lowest of those and of that count."
            )
        return notes

    def _models(self) -> Table:
        searches = [" + ".join(contender.runs) for contender in self.contenders]
        alike = len({frozenset(contender.runs) for contender in self.contenders}) == 1
        rows: list[list[Cell]] = []
        for contender, search, (robust, figure) in zip(
            self.contenders, searches, self._standing, strict=True
        ):
            low, high = interval(figure, len(robust))
            missed = int((contender.robust & ~robust).sum()) if self.transfer else None
            figures = contender.first.clean_accuracy, figure, f"{low:.1%} to {high:.1%}", low, high
            rows.append([contender.name, search, *figures, missed])
        columns = [
            Column("model", "Model"),
            Column("attack", "Attack", shown=not alike),
            Column("clean_accuracy", "Clean", PERCENT),
            Column("robust_accuracy", "Robust", PERCENT),
            Column("interval", "95% interval", str),
            Column("low", "", shown=False),
            Column("high", "", shown=False),
            Column("only_by_transfer", "Only by transfer", WHOLE, any(row[-1] for row in rows)),
        ]
        notes = self._findings()
        if columns[-1].shown:
            notes.append(
                "Other models' breaks broke examples that a model's own attacks had left. They "
                "count against its robust accuracy, and show that its attacks were too weak."
            )
        if not alike:
            notes.append("The models met different attacks, so a difference may be the attacks'.")
        title = f"Models on {self._scope}" + f", under {searches[0]}" * alike
        return Table("models", title, columns, rows, notes)

    def _pairs(self) -> Table:
        rows: list[list[Cell]] = []
        p_values = []
        named = zip(self.contenders, self._standing, strict=True)
        for (one, (ours, figure)), (other, (theirs, rival)) in combinations(named, 2):
            only = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
            rows.append([one.name, other.name, figure - rival, *only])
            p_values.append(mcnemar(*only))
        for row, p, adjusted in zip(rows, p_values, holm(p_values), strict=True):
            row += [p, adjusted, adjusted <= LEVEL]
        several = len(rows) > 1
        columns = [
            Column("first", "First"),
            Column("second", "Second"),
            Column("difference", "Gap", lambda gap: f"{100 * gap:+.2f}"),
            Column("only_first", "Only first", WHOLE),
            Column("only_second", "Only second", WHOLE),
            Column("p", "", shown=False),
            Column("p_adjusted", "p", lambda p: f"{p:.2g}" if p >= 1e-9 else "<1e-9"),
            Column("differ", "Differ", lambda found: "yes" if found else "not shown"),
        ]
        note = (
            "The gap is in points. p is McNemar's exact two-sided test on the examples where only "
            f"one model is robust{f', with Holm correction for {len(rows)} pairs' * several}. "
            f"Models differ where it is at most {LEVEL}."
        )
        return Table("pairs", "Paired tests of robust accuracy", columns, rows, [note])

    def _transfers(self) -> list[Table]:
        if not (found := self.transfer):
            return []
        names = [contender.name for contender in self.contenders]

        def grid(cells: list[list[Any]], show: Any) -> tuple[list[Column], list[list[Cell]]]:
            columns = [Column("source", "From"), *(Column(f"on {n}", n, show) for n in names)]
            return columns, [[name, *row] for name, row in zip(names, cells, strict=True)]

        note = (
            "Each rate is over the examples that both models get right when clean, and that the "
            "row's attacks broke."
        )
        if found.steps:
            note += f" A break is tried as found, and after {found.steps} more steps on its model."
        rates = Table(
            "transfer",
            "The row's breaks that fool the column",
            *grid(found.rates(), PERCENT),
            [note],
        )
        tried = grid(found.tried.long().tolist(), WHOLE)
        return [rates, Table("transfer_examples", "The examples behind each rate", *tried)]

    def _attacks(self) -> Table:
        alone = len(self.contenders) == 1
        columns = [
            Column("model", "Model", shown=not alone),
            Column("attack", "Attack"),
            Column("breaks", "Breaks", WHOLE),
            Column("only", "Only it", WHOLE),
            Column("robust_accuracy", "Robust", PERCENT, self.contenders[0].record.target is None),
            Column("median_distance", "Distance", SHORT),
            Column("passes", "Passes", WHOLE),
            Column("seconds", "Seconds", "{:.2f}".format),
        ]
        rows = [row for contender in self.contenders for row in _attack_rows(contender)]
        notes = ["Each attack ran alone on all the examples. Distance is the median of its breaks."]
        if any(contender.record.naive_accuracy is not None for contender in self.contenders):
            notes.append("Behind defenses, every row includes the searches that any such run adds.")
        title = f"Attacks on {f'{self.contenders[0].name}, ' * alone}{self._scope}"
        return Table("attacks", title, columns, rows, notes + self._findings() * alone)


def _attack_rows(contender: Contender) -> Iterator[list[Cell]]:
    breaks, finders = contender.breaks, contender.breaks.sum(0)
    nearest, passes, seconds = None, 0, 0.0
    for (name, run), own in zip(contender.runs.items(), breaks, strict=True):
        distance = run.distance.cpu().where(own, float("inf"))
        nearest = distance if nearest is None else nearest.minimum(distance)
        # The stages leave out the time to load the model and the data.
        cost = run.cost.passes, sum(stage.seconds for stage in run.stages)
        passes, seconds = passes + cost[0], seconds + cost[1]
        counts = int(own.sum()), int((own & (finders == 1)).sum())
        yield [contender.name, name, *counts, run.robust_accuracy, _median(distance[own]), *cost]
    if nearest is not None and len(breaks) > 1:
        figures = contender.robust_accuracy, _median(nearest[finders > 0]), passes, seconds
        yield [contender.name, UNION, int((finders > 0).sum()), None, *figures]


def _median(distances: Tensor) -> float | None:
    return float(distances.median()) if len(distances) else None
