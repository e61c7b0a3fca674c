"""`epsball.table`: finished runs as a paper needs them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from epsball.errors import EpsballError
from epsball.evaluation.result import Result
from epsball.evaluation.stored import finished_folder
from epsball.intervals import interval
from epsball.loading.citations import Library
from epsball.records.run import RunRecord
from epsball.registry import Registry
from epsball.reporting import paragraph
from epsball.reporting.bars import Bar, accuracy_bars
from epsball.reporting.report import Out, Report, check_destination
from epsball.reporting.tables import PERCENT, WHOLE, Cell, Column, Table
from epsball.studies import naming
from epsball.studies.several import told_apart
from epsball.threat.props import build_threat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLES = {"text": paragraph.plain, "markdown": paragraph.markdown, "latex": paragraph.latex}
TEXTS = "runs.tex", "epsball.bib", "methods.md", "methods.tex"
COLUMNS = (
    Column("model", "Model"),
    Column("data", "Data"),
    Column("n", "n", WHOLE),
    Column("threat", "Threat"),
    Column("target", "Target"),
    Column("defenses", "Defenses"),
    Column("attack", "Attack"),
    Column("seed", "Seed", str),
    Column("clean_accuracy", "Clean", PERCENT),
    Column("robust_accuracy", "Robust", PERCENT),
    Column("success_rate", "Success", PERCENT),
    Column("interval", "95% interval", str),
    Column("low", "", shown=False),
    Column("high", "", shown=False),
    Column("certified_accuracy", "Certified", PERCENT),
    Column("flags", "Flags"),
    Column("passes", "", shown=False),
    Column("seconds", "", shown=False),
)
SHARED = {
    "data": "on {}",
    "n": "n = {:,}",
    "threat": "{}",
    "target": "target {}",
    "defenses": "behind {}",
    "attack": "under {}",
    "seed": "seed {}",
}
"""The columns that move into the title, in these words, when all rows agree."""


@dataclass(frozen=True, repr=False)
class RunTable(Report):
    """A table of runs, and the paragraph that says how they were made."""

    names: list[str]
    records: list[RunRecord]
    _paragraphs: list[paragraph.Paragraph]

    def tables(self) -> list[Table]:
        rows = self._rows()
        values = {column.key: {row[column.key] for row in rows} for column in COLUMNS}
        shared = {key: rows[0][key] for key in SHARED if len(values[key]) == 1}
        facts = [SHARED[key].format(value) for key, value in shared.items() if value is not None]
        hidden = shared.keys() | {key for key, seen in values.items() if seen == {None}}
        columns = [c._replace(shown=c.shown and c.key not in hidden) for c in COLUMNS]
        subject = facts.pop(0) if "data" in shared else f"of {len(rows)} runs"
        title = ", ".join([f"Robustness {subject}", *facts])
        cells = [[row[column.key] for column in COLUMNS] for row in rows]
        return [Table("runs", title, columns, cells)]

    def markdown(self) -> str:
        return self.tables()[0].markdown()

    def latex(self) -> str:
        """Where the columns would not fit across a page, the settings become headings."""
        if (main := self.tables()[0]).fits_a_page:
            return main.latex()
        moved = {*SHARED, "flags"}
        columns = [c._replace(shown=c.shown and c.key not in moved) for c in main.columns]
        flags = [row["flags"] and f" (flagged: {row['flags']})" for row in self._rows()]
        names = [f"{name}{flag or ''}" for name, flag in zip(self.names, flags, strict=True)]
        rows = [[name, *row[1:]] for name, row in zip(names, main.rows, strict=True)]
        headings = [", ".join(facts) for facts in self._settings()]
        return replace(main, columns=columns, rows=rows).latex(headings if any(headings) else ())

    def csv(self) -> str:
        return self.tables()[0].csv()

    def methods(self, style: str = "text") -> str:
        """What was run, with citations, as `text`, `markdown` or `latex`."""
        if style not in STYLES:
            raise EpsballError(f"The style is one of {', '.join(STYLES)}, not {style!r}.")
        return "\n\n".join(map(STYLES[style], self._paragraphs)) + "\n"

    def bibtex(self) -> str:
        """An entry for each citation in `methods`."""
        return "\n".join(map(paragraph.bibtex, paragraph.cited_in(self._paragraphs)))

    def figures(self) -> dict[str, Figure]:
        main, facts = self.tables()[0], self._settings()
        labels = ["\n".join([name, *own]) for name, own in zip(self.names, facts, strict=True)]
        headlines = list(map(_headline, self.records))
        series: dict[str, Sequence[Bar | None]] = {
            "Clean": [Bar(record.clean_accuracy) for record in self.records],
            **{
                kind: [bar if own == kind else None for own, bar in headlines]
                for kind in ("Robust", "Success")
            },
            "Certified": [
                None if record.certified_accuracy is None else Bar(record.certified_accuracy)
                for record in self.records
            ],
        }
        return {"runs": accuracy_bars(main.title, labels, series)}

    def summary(self) -> dict[str, object]:
        return super().summary() | {"methods": self.methods(), "bibtex": self.bibtex()}

    def show(self) -> None:
        super().show()
        print(f"\n{self.methods()}", end="")

    def _repr_html_(self) -> str:
        return replace(self.tables()[0], notes=self.methods().split("\n\n")).html()

    def _texts(self) -> dict[str, str]:
        contents = self.latex(), self.bibtex(), self.methods("markdown"), self.methods("latex")
        return dict(zip(TEXTS, contents, strict=True))

    def _settings(self) -> list[list[str]]:
        """For each run, in words, the settings in which the runs differ."""
        keys = [c.key for c in self.tables()[0].columns if c.shown and c.key in SHARED]
        return [[SHARED[k].format(r[k]) for k in keys if r[k] is not None] for r in self._rows()]

    def _rows(self) -> list[dict[str, Cell]]:
        records = self.records
        described = self.names, records, naming.searches(records), naming.defenses(records)
        return list(map(_row, *described))


def table(runs: object, *, out: Out = None, plot_format: str = "png") -> RunTable:
    """Finished runs as a table, with a paragraph that says exactly what was run.

    The report has `markdown()`, `latex()`, `csv()`, `methods(style)` and `bibtex()`. No model is
    loaded.

    Args:
        runs: A run folder or a `Result`, a list of them, or a dict from names to them.
        out: A folder for the table in each format, the paragraph, the BibTeX and a plot.
        plot_format: `png`, `svg` or `pdf`.
    """
    given = naming.given_runs(runs)
    records, folders = zip(*(_read(run) for _, run in given), strict=True)
    check_destination(out, plot_format, ["runs"], ["runs"], TEXTS)
    names = _model_names([name for name, _ in given], list(records), list(folders))
    written = paragraph.paragraphs(list(zip(names, records, strict=True)), Library(Registry()))
    return RunTable(names, list(records), written).save(out, plot_format)


def _read(run: object) -> tuple[RunRecord, Path | None]:
    if isinstance(run, Result):
        return run.record, run.folder
    return (folder := finished_folder(run)).read_record(), folder.path


def _model_names(
    given: list[str | None], records: list[RunRecord], folders: list[Path | None]
) -> list[str]:
    """Runs of one model share its name, and no other model has it."""
    keys = [
        name or repr((record.model.name, record.model.digest, record.model.mean, record.model.std))
        for name, record in zip(given, records, strict=True)
    ]
    choices: dict[str, list[str]] = {}
    for key, name, record, folder in zip(keys, given, records, folders, strict=True):
        choices.setdefault(key, [name] if name else naming.model_choices(record, folder))
    names = dict(zip(choices, told_apart(list(choices.values())), strict=True))
    return [names[key] for key in keys]


def _headline(record: RunRecord) -> tuple[str | None, Bar | None]:
    """A run with no attack has none: its certified accuracy is no robust accuracy."""
    if record.target is not None and (success := record.success):
        return "Success", Bar(success.rate, interval(success.rate, success.examples))
    if record.attacked and (robust := record.robust_accuracy) is not None:
        return "Robust", Bar(robust, interval(robust, record.data.n))
    return None, None


def _row(name: str, record: RunRecord, search: str, defenses: str) -> dict[str, Cell]:
    kind, bar = _headline(record)
    low, high = bar.interval if bar and bar.interval else (None, None)
    return {
        "model": name,
        "data": record.data.name or f"own data {record.data.digest[:6]}",
        "n": record.data.n,
        "threat": str(build_threat(record.threat.norm, record.threat.eps)),
        "target": None if record.target is None else str(record.target),
        "defenses": defenses or None,
        "attack": search or None,
        "clean_accuracy": record.clean_accuracy,
        "robust_accuracy": bar.share if bar and kind == "Robust" else None,
        "success_rate": bar.share if bar and kind == "Success" else None,
        "interval": None if low is None else f"{low:.1%} to {high:.1%}",
        "low": low,
        "high": high,
        "certified_accuracy": record.certified_accuracy,
        "flags": ", ".join(flag.partition(":")[0] for flag in record.flags) or None,
        "seed": record.seed,
        "passes": record.cost.passes,
        "seconds": record.cost.seconds,
    }
