"""Keeps other people's text from being read as markup or terminal codes."""

import re

LATEX_NAMES = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
}


def printable(text: str) -> str:
    """`text` on one line, with no control characters."""
    return "".join(c if c.isprintable() else " " for c in text)


def markdown(text: str) -> str:
    """`text` as Markdown that shows it literally, in a table cell or a link."""
    special = r"[\\`*~\[\]<>|&$@]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", printable(text))


def latex(text: str) -> str:
    """`text` as LaTeX that shows it literally, in any font encoding."""
    return re.sub(r"[][\\~^<>|{}$&#%_*]", _in_latex, printable(text))


def _in_latex(match: re.Match[str]) -> str:
    if (letter := match[0]) in LATEX_NAMES:
        return f"\\text{LATEX_NAMES[letter]}{{}}"
    # At the start of a row, the line break before would take a bracket or a star as its own.
    return f"{{{letter}}}" if letter in "[]*" else f"\\{letter}"


def csv_cell(text: str) -> str:
    """`text` as a cell that a spreadsheet does not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
