"""What every study returns: tables and plots that print, save and show in a notebook."""

from __future__ import annotations

import base64
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from epsball.errors import EpsballError
from epsball.records.files import make_folder
from epsball.records.plots import check_format, rendered, save_plot
from epsball.records.written import check_free, write_files
from epsball.reporting.tables import Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Out = str | os.PathLike[str] | None


class Report(ABC):
    """Tables and plots. It shows itself in a notebook."""

    _STEMS: ClassVar[tuple[str, ...]] = ()
    """Patterns for the files that only some reports of its kind have."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """Its tables, with the main one first."""

    def figures(self) -> dict[str, Figure]:
        """Its plots as matplotlib figures, by the stem of their files."""
        return {}

    def summary(self) -> dict[str, object]:
        """What `--json` prints."""
        tables = self.tables()
        notes = [note for table in tables for note in table.notes]
        return {table.name: table.records() for table in tables} | {"notes": notes}

    def to_frame(self) -> pd.DataFrame:
        """The main table as a pandas frame."""
        return self.tables()[0].frame()

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Writes the main plot, as PNG, SVG or PDF."""
        if not (figures := self.figures()):
            raise EpsballError("This report has no plot.")
        save_plot(next(iter(figures.values())), Path(path))

    def save(self, out: Out, plot_format: str = "png") -> Self:
        """Writes each table as CSV and Markdown, the summary and each plot into the folder.

        It takes the place of an earlier report of its kind there, and of no other file.
        """
        if out is None:
            return self
        folder, tables = check_destination(out, plot_format), self.tables()
        summary = json.dumps(self.summary(), indent=1, allow_nan=False)
        texts = {f"{table.name}.csv": table.csv() for table in tables}
        texts |= {f"{table.name}.md": table.markdown() for table in tables}
        texts |= {f"{tables[0].name}.json": summary + "\n"} | self._texts()
        files = {name: content.encode() for name, content in texts.items()}
        for name, figure in self.figures().items():
            files[f"{name}.{plot_format.lower()}"] = rendered(figure, plot_format)
        write_files(folder, files, {*self._STEMS, *(Path(name).stem for name in files)})
        return self

    def show(self) -> None:
        """Prints the tables."""
        for place, table in enumerate(self.tables()):
            print(end="\n" if place else "")
            table.show()

    def _texts(self) -> dict[str, str]:
        """Any further files to save, by their names."""
        return {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.tables()[0].title}>"

    def _repr_html_(self) -> str:
        return "".join([*(t.html() for t in self.tables()), *map(inline, self.figures().values())])


def inline(figure: Figure) -> str:
    """A plot as an HTML image."""
    content = base64.b64encode(rendered(figure, "png")).decode()
    width = 120 * figure.get_figwidth()
    return f'<img src="data:image/png;base64,{content}" width="{width:.0f}" alt="A plot">'


def check_destination(
    out: Out,
    plot_format: str,
    tables: Sequence[str] = (),
    plots: Sequence[str] = (),
    texts: Sequence[str] = (),
) -> Path:
    """Call it before the work, with what is sure to be written, so that a slip costs none."""
    kind = check_format(plot_format)
    if out is None:
        return Path()
    folder = make_folder(Path(out))
    if tables:
        names = [f"{table}.{suffix}" for table in tables for suffix in ("csv", "md")]
        check_free(folder, [*names, *(f"{p}.{kind}" for p in plots), *texts], f"{tables[0]}.json")
    return folder
