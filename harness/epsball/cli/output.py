"""What the commands share: their common options, and a standard output that holds only results."""

import ctypes
import json
import logging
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
WorkerCount = Annotated[
    int | None, typer.Option(help="How many processes share the work; one GPU each, if several.")
]
ReportFolder = Annotated[
    Path | None, typer.Option("--out", help="A folder for the tables and the plots.")
]
PlotFormat = Annotated[str, typer.Option(help="png, svg or pdf.")]


def deliver(
    make: Callable[[], "Report"], as_json: bool, out: Path | None, aloud: bool = True
) -> None:
    """Makes a report with standard output kept clear, prints it, and says where it was saved."""
    with chatter_to_stderr():
        report = make()
    if not aloud:
        return
    if as_json:
        say_json(report.summary())
    else:
        report.show()
    say_saved(out)


def say_saved(out: Path | None) -> None:
    if out is not None:
        sys.stdout.flush()
        print(printable(f"The tables and plots are in {out}."), file=sys.stderr)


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


class _Stderr:
    """Whichever it is at the time, since a progress bar puts its own in its place."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


@contextmanager
def news_to_stderr() -> Iterator[None]:
    """Shows what epsball logs, such as that a run has resumed."""
    log, handler = logging.getLogger("epsball"), logging.StreamHandler(_Stderr())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _flush() -> None:
    sys.stdout.flush()
    with suppress(OSError, TypeError):  # Windows has no one C library to flush.
        ctypes.CDLL(None).fflush(None)
