"""One evaluation's result, for a person or for a script."""

from collections.abc import Iterator

from epsball.evaluation.radii import radius_table
from epsball.evaluation.referee import Verdict
from epsball.evaluation.result import Result
from epsball.records.run import VERDICT_LETTERS, RunRecord
from epsball.reporting.terminal import console, table
from epsball.reporting.text import duration, printable


def summary(result: Result) -> dict[str, object]:
    """The record without its long lists, and with the figures first."""
    return {
        "clean_accuracy": result.clean_accuracy,
        "robust_accuracy": result.robust_accuracy,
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

    search = f"suite {record.suite}" if record.suite else "plain attacks"
    search = search if record.attacked else "no attack"
    line(
        f"{record.model.name} on {result.n:,} examples of {record.data.name}, {result.threat}, "
        f"{search}, {record.environment.device}"
    )
    line("")
    rows = _stage_rows(record)
    screen.print(
        table(list(rows[0]), [list(row.values()) for row in rows], numbers=len(rows[0]) - 1)
    )
    line("")
    if radii := [(f"{radius:g}", f"{share:.2%}") for radius, share in _by_radius(result)]:
        screen.print(table([f"{record.threat.norm} radius", "Certified"], radii, numbers=2))
        line("")
    low, high = result.interval
    line(f"Clean accuracy   {result.clean_accuracy:.2%}")
    headline = "Robust accuracy" if record.attacked else "Certified"
    line(
        f"{headline:17}{result.robust_accuracy:.2%}  (95% interval {low:.2%} to {high:.2%})", "bold"
    )
    for text in _certificate_lines(record):
        line(text)
    line(f"Cost             {result.cost.passes:,} passes in {duration(result.cost.seconds)}")
    for flag in result.flags:
        line(f"Flag: {flag}", "yellow")
    for note in result.notes:
        line(f"Note: {note}", "dim")
    if result.folder:
        line(f"Stored in {result.folder}")


def _counts(record: RunRecord) -> dict[str, int]:
    return {v.name.lower(): record.verdicts.count(VERDICT_LETTERS[v]) for v in Verdict}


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
        if record.attacked:
            # A random model's accuracy is known only after the fresh draws.
            row["Standing"] = "-" if record.model.random else f"{standing / record.data.n:.2%}"
        passes = f"{stage.forward + stage.backward:,}"
        rows.append(row | {"Passes": passes, "Time": duration(stage.seconds)})
    return rows
