"""`epsball table`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import epsball
from epsball.cli.output import (
    AsJson,
    PlotFormat,
    ReportFolder,
    chatter_to_stderr,
    deliver,
    say_saved,
)
from epsball.errors import EpsballError


class Format(StrEnum):
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    bibtex = "bibtex"


def table(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Folders that `evaluate --out` wrote.")
    ],
    name: Annotated[
        list[str] | None, Option(help="What to call a run's model. Give one for each run.")
    ] = None,
    style: Annotated[
        Format | None,
        Option("--format", help="Print the table in this format, or the citations as BibTeX."),
    ] = None,
    out: ReportFolder = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
) -> None:
    """Turn finished runs into a table, a methods paragraph and its citations."""
    if style and as_json:
        raise EpsballError("Give --format or --json, not both.")
    if name and len(name) != len(runs):
        raise EpsballError(f"Give one --name for each run: {len(runs)}, not {len(name)}.")
    named = list(zip(name, runs, strict=True)) if name else runs
    if style is None:
        return deliver(lambda: epsball.table(named, out=out, plot_format=plot_format), as_json, out)
    with chatter_to_stderr():
        report = epsball.table(named, out=out, plot_format=plot_format)
    texts = {
        Format.markdown: f"{report.markdown()}\n{report.methods('markdown')}",
        Format.latex: f"{report.latex()}\n{report.methods('latex')}",
        Format.csv: report.csv(),
        Format.bibtex: report.bibtex(),
    }
    print(texts[style], end="")
    return say_saved(out)
