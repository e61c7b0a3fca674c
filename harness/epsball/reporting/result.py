"""One evaluation's result, for a person or for a script."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from epsball.records.run import VERDICT_NAMES, RunRecord
from epsball.reporting.radii import radius_table
from epsball.reporting.tables import PERCENT, Cell, Column, Table
from epsball.reporting.terminal import console, table
from epsball.reporting.text import duration, printable
from epsball.threat.props import build_threat

if TYPE_CHECKING:
    from epsball.evaluation.result import Result


def summary(result: Result) -> dict[str, object]:
    """The record without its long lists, and with the figures first."""
    return {
        "clean_accuracy": result.clean_accuracy,
        "robust_accuracy": result.robust_accuracy,
        "naive_accuracy": result.naive_accuracy,
        "success_rate": result.success_rate,
        "certified_accuracy": result.certified_accuracy,
        "interval": result.interval,
        "n": result.n,
        "folder": result.folder and str(result.folder),
        "counts": _counts(result.record),
        "certified_by_radius": _by_radius(result),
    } | result.record.model_dump(mode="json", exclude={"verdicts", "shards", "convergence"})


def show(result: Result) -> None:
    screen, record = console(), result.record

    def line(text: str, style: str | None = None) -> None:
        screen.print(printable(text), style=style, soft_wrap=True)

    for text in (*_heading(result), ""):
        line(text)
    rows = _stage_rows(record)
    screen.print(
        table(list(rows[0]), [list(row.values()) for row in rows], numbers=len(rows[0]) - 1)
    )
    line("")
    if radii := [(f"{radius:g}", f"{share:.2%}") for radius, share in _by_radius(result)]:
        screen.print(table([f"{record.threat.norm} radius", "Certified"], radii, numbers=2))
        line("")
    if len(curve := result.success_by_queries) > 1:
        steps = [(f"{queries:,}", f"{rate:.2%}") for queries, rate in curve]
        screen.print(table(["Queries", "Success"], steps, numbers=2))
        line("")
    line(f"Clean accuracy   {result.clean_accuracy:.2%}")
    line(_headline(result), "bold")
    for text in (*_success_lines(result), *_defense_lines(record), *_certificate_lines(record)):
        line(text)
    cost = result.cost
    apart = f", and {cost.surrogate:,} through surrogates" if cost.surrogate else ""
    line(f"Cost             {cost.passes:,} passes in {duration(cost.seconds)}{apart}")
    for flag in result.flags:
        line(f"Flag: {flag}", "yellow")
    for note in result.notes:
        line(f"Note: {note}", "dim")
    if result.folder:
        line(f"Stored in {result.folder}")
    elif result.artwork is not None:
        line("To keep a picture of the artwork, give --out.")


def as_html(result: Result) -> str:
    """For a notebook: the figures, the flags and the stages."""
    record, (low, high) = result.record, result.interval
    bounded = f"{low:.2%} to {high:.2%}"
    figures: list[tuple[str, Cell, Cell]] = [("Clean accuracy", result.clean_accuracy, None)]
    if record.target is not None:
        figures.append(("Success rate", result.success_rate, bounded))
    elif record.attacked:
        figures.append(("Robust accuracy", result.robust_accuracy, bounded))
    if result.certified_accuracy is not None:
        figures.append(
            ("Certified", result.certified_accuracy, None if record.attacked else bounded)
        )
    columns = Column("figure", ""), Column("value", "", PERCENT), Column("interval", "95% interval")
    title, *notes = _heading(result)
    notes += [*_success_lines(result), *_defense_lines(record)]
    notes += [*(f"Flag: {flag}" for flag in result.flags), *(f"Note: {n}" for n in result.notes)]
    rows = _stage_rows(record)
    headers = [Column(key, key, str if place else None) for place, key in enumerate(rows[0])]
    stages = Table("stages", "Stages", headers, [list(row.values()) for row in rows])
    return Table("result", title, columns, figures, notes).html() + stages.html()


def _heading(result: Result) -> Iterator[str]:
    record = result.record
    search = f"suite {record.suite}" if record.suite else "plain attacks"
    search = search if record.attacked else "no attack"
    if record.target is not None:
        search += f", target {record.target}"
    yield f"{record.model.name} on {scope(record)}, {search}, {record.environment.device}"
    if defenses := [*record.defenses, *filter(None, [record.detection])]:
        yield f"Defended by {', then '.join(map(str, defenses))}"


def scope(record: RunRecord) -> str:
    """The examples and the threat, for a title."""
    source = f" of {record.data.name}" if record.data.name else ""
    threat = build_threat(record.threat.norm, record.threat.eps)
    return f"{record.data.n:,} example{'s' * (record.data.n != 1)}{source}, {threat}"


def _headline(result: Result) -> str:
    name = "Robust accuracy" if result.record.attacked else "Certified"
    if not (result.record.attacked or result.record.threat.eps):
        name = "Radius above 0"
    figure, (low, high) = result.robust_accuracy, result.interval
    if figure is None:
        name, figure = "Success rate", result.success_rate
    return f"{name:17}{figure:.2%}  (95% interval {low:.2%} to {high:.2%})"


def _success_lines(result: Result) -> Iterator[str]:
    if not (success := result.record.success):
        return
    if result.record.target is not None:
        yield f"{'':17}of the {success.examples:,} correct examples that are not of their target"
    elif success.queries or success.control_rate is not None:
        yield f"Success rate     {success.rate:.2%} of the {success.examples:,} correct examples"
    if success.control_rate is not None:
        yield f"Control          {success.control_rate:.2%} with a random {result.threat.norm}"
    if success.median_distance is not None:
        yield f"Median distance  {success.median_distance:.4g}"
    if (queries := success.queries) and queries.total:
        median = "" if queries.median is None else f", and {queries.median:,} for the median break"
        yield f"Queries          {queries.total:,} in all{median}"


def _defense_lines(record: RunRecord) -> Iterator[str]:
    found = record.detection
    if record.naive_accuracy is not None:
        ignored = "detector" if found else "defenses"
        yield f"Naive figure     {record.naive_accuracy:.2%} under PGD that ignores the {ignored}"
    if found:
        yield f"False alarms     {found.false_alarm_rate:.2%} of clean images, counted as errors"
    if found and found.attacks:
        yield (
            f"Detected         {found.detection_rate:.2%} of that PGD's {found.attacks:,} breaks, "
            f"AUROC {found.auroc:.3f}"
        )


def _counts(record: RunRecord) -> dict[str, int]:
    return {name: record.verdicts.count(name[0]) for name in VERDICT_NAMES}


def _by_radius(result: Result) -> list[tuple[float, float]]:
    return [] if result.radius is None else radius_table(result.radius)


def _certificate_lines(record: RunRecord) -> Iterator[str]:
    certified = record.certified_accuracy
    if certified is None:
        if record.certifiers:
            yield "Certified        unsupported"
        return
    if record.attacked:
        yield (
            f"Certified        {certified:.2%}  (on these examples the truth lies from "
            f"{certified:.2%} to {record.robust_accuracy:.2%})"
        )
    yield "Examples         " + ", ".join(f"{n:,} {kind}" for kind, n in _counts(record).items())
    if chance := sum(certifier.failure_probability for certifier in record.certifiers):
        yield f"Each example has a chance of at most {chance:g} of a false certificate."


def _stage_rows(record: RunRecord) -> list[dict[str, str]]:
    standing, rows = record.data.n - record.verdicts.count("m"), []
    for stage in record.stages:
        standing -= stage.breaks
        row = {"Stage": stage.name, "Broken": f"{stage.breaks:,}"}
        if record.certified_accuracy is not None:
            row["Certified"] = f"{stage.certified:,}"
        if record.attacked and record.target is None:
            # A random model's accuracy is known only after the fresh draws.
            row["Standing"] = "-" if record.model.random else f"{standing / record.data.n:.2%}"
        passes = f"{stage.forward + stage.backward:,}"
        rows.append(row | {"Passes": passes, "Time": duration(stage.seconds)})
    return rows
