"""The terminal's console and tables."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from epsball.reporting.text import printable


def console(*, stderr: bool = False) -> Console:
    """A console on which strings are text, never markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: int = 0) -> Table:
    """A table whose last `numbers` columns are aligned to the right."""
    words = len(headers) - numbers
    columns = [
        Column(printable(header), justify="left" if place < words else "right", overflow="fold")
        for place, header in enumerate(headers)
    ]
    made = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        made.add_row(*map(printable, row))
    return made
