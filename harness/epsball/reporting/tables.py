"""One table, as text for a terminal, Markdown, HTML, LaTeX or CSV, or as a pandas frame."""

from __future__ import annotations

import csv
import html
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from epsball.reporting import terminal, text, typesetting

if TYPE_CHECKING:
    import pandas as pd

Cell = str | float | bool | None
PERCENT, WHOLE, SHORT = "{:.2%}".format, "{:,.0f}".format, "{:.3g}".format
FILE_WIDTH = 1000


class Column(NamedTuple):
    key: str
    """Its name in CSV, JSON and a frame, which hold the raw values."""
    title: str
    show: Callable[[Any], str] | None = None
    """Writes a number for a reader. A column without it holds text."""
    shown: bool = True
    """False for a column that only CSV, JSON and a frame hold."""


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
        return [dict(zip(keys, map(_plain, row), strict=True)) for row in self.rows]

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
        title = f"**{text.markdown(self.title).strip()}**"
        return "\n\n".join([title, grid, *map(text.markdown_paragraph, self.notes)]) + "\n"

    def html(self) -> str:
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        body = f"<p><b>{html.escape(self.title)}</b></p>{self._grid('html', text.printable)}{notes}"
        # A notebook would otherwise read the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def latex(self, headings: Sequence[str] = ()) -> str:
        """A `table` environment that needs no package. Each row may lie under a heading."""
        caption, (headers, rows) = " ".join([f"{self.title}.", *self.notes]), self._cells(str)
        numeric = [bool(column.show) for column in self._shown]
        return typesetting.environment(caption, [headers, *rows], numeric, headings)

    @property
    def fits_a_page(self) -> bool:
        """Whether LaTeX can set it with no cell folded."""
        headers, rows = self._cells(str)
        return typesetting.fits([headers, *rows])

    def show(self) -> None:
        screen, (headers, rows) = terminal.console(), self._cells(str)
        grid = terminal.table(headers, rows)
        for place, (column, own) in enumerate(zip(grid.columns, self._shown, strict=True)):
            if own.show:  # A narrow screen folds the names, and never a number.
                column.justify = "right"
                column.min_width = max((len(row[place]) for row in rows), default=0)
        if not screen.is_terminal:  # A file has no edge to fold at.
            screen.width = FILE_WIDTH
        screen.print(text.printable(self.title), style="bold", soft_wrap=True)
        screen.print(grid, crop=False)
        for note in self.notes:
            screen.print(text.printable(note), soft_wrap=True)

    @property
    def _shown(self) -> list[Column]:
        return [column for column in self.columns if column.shown]

    def _cells(self, escape: Callable[[str], str]) -> tuple[list[str], list[list[str]]]:
        def shown(cell: Cell, column: Column) -> str:
            write = str if isinstance(cell, str) else column.show or str
            return "-" if cell is None else escape(write(cell))

        paired = (zip(row, self.columns, strict=True) for row in self.rows)
        rows = [[shown(cell, column) for cell, column in row if column.shown] for row in paired]
        return [escape(column.title) for column in self._shown], rows

    def _grid(self, style: str, escape: Callable[[str], str]) -> str:
        from tabulate import tabulate

        headers, rows = self._cells(escape)
        sides = ["right" if column.show else "left" for column in self._shown] if rows else None
        return tabulate(rows, headers, style, disable_numparse=True, colalign=sides)


def _plain(cell: Any) -> Cell:
    """As JSON can hold it: no number of numpy or torch, no NaN and no infinity."""
    value: Cell = cell.item() if hasattr(cell, "item") else cell
    return None if isinstance(value, float) and not math.isfinite(value) else value
