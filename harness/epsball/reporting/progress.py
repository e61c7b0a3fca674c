"""Shows a run's progress on standard error: a bar on a terminal, and occasional lines in a log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars

from epsball.reporting.terminal import console
from epsball.reporting.text import duration, printable

if TYPE_CHECKING:
    from epsball.evaluation.progress import Progress

SECONDS_BETWEEN_LINES = 30


def describe(progress: Progress, elapsed: float, resumed: float = 0) -> str:
    """The running figure, the time left once it can be guessed, and the stage."""
    accuracy = progress.robust_accuracy
    parts = [] if accuracy is None else [f"{accuracy:.2%} robust so far"]
    if progress.done > resumed:
        left = elapsed * (1 - progress.done) / (progress.done - resumed)
        parts.append(f"about {duration(left)} left")
    return printable(", ".join([*parts, progress.stage]))


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    """Gives the callback for `evaluate`'s `progress`."""
    screen = console(stderr=True)
    columns = bars.BarColumn(20), bars.TextColumn("{task.description}", markup=False)
    bar = bars.Progress(*columns, console=screen, transient=True, refresh_per_second=4)
    task = bar.add_task("loading", total=None)
    started: float | None = None
    lines, resumed = 0, 0.0

    def report(progress: Progress) -> None:
        nonlocal started, lines, resumed
        resumed = resumed if progress.stage else progress.done
        started = started or time.monotonic()
        elapsed = time.monotonic() - started
        line = describe(progress, elapsed, resumed)
        bar.update(task, total=1, completed=progress.done, description=line)
        if not screen.is_interactive and elapsed >= SECONDS_BETWEEN_LINES * (lines + 1):
            lines += 1
            screen.print(f"{progress.done:4.0%} done, {line}", soft_wrap=True)

    if screen.is_interactive:
        with bar:
            yield report
    else:
        yield report
