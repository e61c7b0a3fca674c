"""What the commands share: their common options, and a standard output that holds only results."""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from epsball.reporting.text import printable

if TYPE_CHECKING:
    from epsball.reporting.report import Report

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. By default a GPU, where there is one.")
]
BatchSize = Annotated[int | None, typer.Option(help="The most images in one call of the model.")]
ReportFolder = Annotated[
    Path | None, typer.Option("--out", help="A folder for the tables and the plots.")
]
PlotFormat = Annotated[str, typer.Option(help="png, svg or pdf.")]


def deliver(make: Callable[[], "Report"], as_json: bool) -> None:
    """Makes a report with standard output kept clear, and prints it."""
    with chatter_to_stderr():
        report = make()
    if as_json:
        say_json(report.summary())
    else:
        report.show()


def say(line: str) -> None:
    print(printable(line))


def say_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


@contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Sends what models and plugins print to standard error, even from C or a child process."""
    _flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _flush() -> None:
    sys.stdout.flush()
    with suppress(OSError, TypeError):  # Windows has no one C library to flush.
        ctypes.CDLL(None).fflush(None)
