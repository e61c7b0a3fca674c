"""A CSV of image paths and labels, as people and spreadsheets save it."""

import csv
import io
import os
import re
from pathlib import Path

from epsball.errors import EpsballError
from epsball.loading.folders import are_numbers, read_text
from epsball.loading.pictures import is_picture

SEPARATORS = ",;\t|"
TITLE_ROWS = 50
PATH_TITLES = "path", "filepath", "imagepath", "filename", "file", "imagename", "image", "img"
LABEL_TITLES = "label", "classid", "classindex", "target", "class", "classname", "category"

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


def read_table(table: Path, splits: tuple[str, ...]) -> list[tuple[Path, str]]:
    """Each row's image, and its label as written. Paths start from the table's folder.

    With a column `split`, only the rows of the first of `splits` that it holds.
    """
    text = read_text(table)
    rows = max((_rows(text, separator, table) for separator in SEPARATORS), key=_fitness)
    start, columns = _layout(rows, table)
    found = []
    for line, cells in _of_split(rows, start, splits, table):
        name, label = ([*cells, *[""] * max(columns)][column] for column in columns)
        path = table.parent / name.replace("\\", "/")
        if _header(cells) or (cells[0].startswith("#") and not is_picture(path)):
            continue
        if not (name and label):
            raise EpsballError(f"Line {line} of {table} has no {'label' if name else 'path'}.")
        if not os.path.isfile(path):  # noqa: PTH113, as a name may be too long for a file.
            raise EpsballError(f"Line {line} of {table} names {path}, and there is no such file.")
        found.append((path, label))
    return found


def _of_split(rows: list[Row], start: int, splits: tuple[str, ...], table: Path) -> list[Row]:
    titles = [cell.lower() for cell in rows[start - 1][1]] if start else []
    if "split" not in titles:
        return rows[start:]
    column = titles.index("split")
    named = ["".join(cells[column : column + 1]).lower() for _, cells in rows[start:]]
    wanted = next((name for name in splits if name in named), None)
    if wanted is None or "" in named:
        raise EpsballError(f"In {table}, give each row a split, and some the split {splits[0]}.")
    return [row for row, name in zip(rows[start:], named, strict=True) if name == wanted]


def _rows(text: str, separator: str, table: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise EpsballError(f"Line {reader.line_num} of {table} cannot be read: {error}.") from None
    return [row for row in rows if any(row[1])]


def _fitness(rows: list[Row]) -> tuple[bool, int]:
    examples = sum(len(cells) > 1 and _picture_in(cells) is not None for _, cells in rows)
    return any(_header(cells) for _, cells in rows[:TITLE_ROWS]), examples


def _picture_in(cells: list[str]) -> int | None:
    return next((place for place, cell in enumerate(cells) if is_picture(Path(cell))), None)


def _header(cells: list[str]) -> tuple[int, int] | None:
    titles = [re.sub(r"[\W_]|(?<!s)s$", "", cell.lower()) for cell in cells]
    path, label = (
        next((titles.index(title) for title in known if title in titles), -1)
        for known in (PATH_TITLES, LABEL_TITLES)
    )
    return (path, label) if min(path, label) >= 0 else None


def _layout(rows: list[Row], table: Path) -> tuple[int, tuple[int, int]]:
    """Where the examples start, and the columns of their paths and labels."""
    headed = any(_header(cells) for _, cells in rows[:TITLE_ROWS])
    for start, (_, cells) in enumerate(rows):
        if columns := _header(cells):
            return start + 1, columns
        filled = [place for place, cell in enumerate(cells) if cell]
        path = _picture_in(cells)
        if path is not None and len(filled) == 2:
            return start, (path, sum(filled) - path)
        example = len(filled) > 1 and (path is not None or any(are_numbers([c]) for c in cells))
        if example and not headed:  # To pass over it as a title could lose an example.
            break
    raise EpsballError(
        f"{table} needs the columns path and label, separated by commas, semicolons or tabs."
    )
