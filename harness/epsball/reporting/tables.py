"""One table, as text for a terminal, Markdown, HTML, LaTeX or CSV, or as a pandas frame."""

from __future__ import annotations

import csv
import html
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from epsball.reporting import terminal, text

if TYPE_CHECKING:
    import pandas as pd

Cell = str | float | bool | None
PERCENT, WHOLE, SHORT = "{:.2%}".format, "{:,.0f}".format, "{:.3g}".format


class Column(NamedTuple):
    key: str
    """Its name in CSV, JSON and a frame, which hold the raw values."""
    title: str
    show: Callable[[Any], str] | None = None
    """Writes a number for a reader. A column without it holds text."""


@dataclass(frozen=True)
class Table:
    """Any text in it stays text in every format. A cell that is None shows as a dash."""

    name: str
    """The stem of its files, and its key in JSON."""
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()

    def records(self) -> list[dict[str, Cell]]:
        keys = [column.key for column in self.columns]
        return [dict(zip(keys, row, strict=True)) for row in self.rows]

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows, columns=[column.key for column in self.columns])

    def csv(self) -> str:
        rows = [[column.key for column in self.columns], *self.rows]
        safe = [[text.csv_cell(c) if isinstance(c, str) else c for c in row] for row in rows]
        csv.writer(content := io.StringIO(), lineterminator="\n").writerows(safe)
        return content.getvalue()

    def markdown(self) -> str:
        grid = self._grid("pipe", text.markdown)
        parts = [f"**{text.markdown(self.title)}**", grid, *map(text.markdown, self.notes)]
        return "\n\n".join(parts) + "\n"

    def html(self) -> str:
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        return f"<p><b>{html.escape(self.title)}</b></p>{self._grid('html', text.printable)}{notes}"

    def latex(self) -> str:
        """A `table` environment that needs no package."""
        caption = text.latex(" ".join([f"{self.title}.", *self.notes]))
        body = f"\\centering\n\\caption{{{caption}}}\n{self._grid('latex_raw', text.latex)}"
        return f"\\begin{{table}}\n{body}\n\\end{{table}}\n"

    def show(self) -> None:
        screen, (headers, rows) = terminal.console(), self._cells(str)
        numbers = next(
            (i for i, c in enumerate(reversed(self.columns)) if not c.show), len(headers)
        )
        screen.print(text.printable(self.title), style="bold", soft_wrap=True)
        screen.print(terminal.table(headers, rows, numbers=numbers))
        for note in self.notes:
            screen.print(text.printable(note), soft_wrap=True)

    def _cells(self, escape: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
        def shown(cell: Cell, column: Column) -> str:
            write = str if isinstance(cell, str) else column.show or str
            return "-" if cell is None else escape(write(cell))

        headers = [escape(column.title) for column in self.columns]
        return headers, [list(map(shown, row, self.columns)) for row in self.rows]

    def _grid(self, style: str, escape: Callable[[str], str]) -> str:
        from tabulate import tabulate

        headers, rows = self._cells(escape)
        sides = ["right" if column.show else "left" for column in self.columns] if rows else None
        return tabulate(rows, headers, style, disable_numparse=True, colalign=sides)
