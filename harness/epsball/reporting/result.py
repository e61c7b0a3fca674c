"""One evaluation's result, for a person or for a script."""

from __future__ import annotations

from typing import TYPE_CHECKING

from epsball.reporting.terminal import console, table
from epsball.reporting.text import duration, printable

if TYPE_CHECKING:
    from epsball.evaluation.result import Result
    from epsball.records.run import RunRecord


def summary(result: Result) -> dict[str, object]:
    """The record without its long lists, and with the figures first."""
    return {
        "clean_accuracy": result.clean_accuracy,
        "robust_accuracy": result.robust_accuracy,
        "interval": result.interval,
        "n": result.n,
        "folder": result.folder and str(result.folder),
    } | result.record.model_dump(mode="json", exclude={"verdicts", "shards", "convergence"})


def show(result: Result) -> None:
    screen, record = console(), result.record

    def line(text: str, style: str | None = None) -> None:
        screen.print(printable(text), style=style, soft_wrap=True)

    search = f"suite {record.suite}" if record.suite else "plain attacks"
    line(
        f"{record.model.name} on {result.n:,} examples of {record.data.name}, {result.threat}, "
        f"{search}, {record.environment.device}"
    )
    line("")
    headers = ["Stage", "Broken", "Standing", "Passes", "Time"]
    screen.print(table(headers, _stage_rows(record), numbers=4))
    line("")
    low, high = result.interval
    line(f"Clean accuracy   {result.clean_accuracy:.2%}")
    line(
        f"Robust accuracy  {result.robust_accuracy:.2%}  (95% interval {low:.2%} to {high:.2%})",
        "bold",
    )
    line(f"Cost             {result.cost.passes:,} passes in {duration(result.cost.seconds)}")
    for flag in result.flags:
        line(f"Flag: {flag}", "yellow")
    for note in result.notes:
        line(f"Note: {note}", "dim")
    if result.folder:
        line(f"Stored in {result.folder}")


def _stage_rows(record: RunRecord) -> list[list[str]]:
    standing, rows = record.data.n - record.verdicts.count("m"), []
    for stage in record.stages:
        standing -= stage.breaks
        # A random model's accuracy is known only after the fresh draws.
        share = "-" if record.model.random else f"{standing / record.data.n:.2%}"
        passes = f"{stage.forward + stage.backward:,}"
        rows.append([stage.name, f"{stage.breaks:,}", share, passes, duration(stage.seconds)])
    return rows
