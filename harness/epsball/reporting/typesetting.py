"""A LaTeX table that fits across the page, with no package to measure or scale it."""

import re
from collections.abc import Sequence

from epsball.reporting import text

ROOMY, TIGHT = 32.5, 35.5
"""The width of `article` at any of its sizes, in ems of its usual type and of `\\small`."""
ROOMY_GAP, TIGHT_GAP = 1.2, 0.65
"""The space around a column in each, in ems."""
NARROWEST = 5.0
WIDTHS = ((" .,:;'!il[]|", 0.28), ("-fjrst()", 0.4), ("0123456789aceoz/_", 0.5), ("%m", 0.84))
"""Of Computer Modern's letters, in ems and rounded up."""

Rows = Sequence[Sequence[str]]


def width(words: str) -> float:
    """How wide some text is set, in ems."""
    return sum(map(_letter_width, words))


def fits(rows: Rows, room: float = TIGHT, gap: float = TIGHT_GAP) -> bool:
    return sum(natural + gap for natural in _natural(rows)) <= room


def environment(caption: str, rows: Rows, numeric: Sequence[bool], headings: Sequence[str]) -> str:
    """The first row is the header. Of the others, each may lie under a heading across the table.

    A table that is too wide gets smaller type, and then its text is folded.
    """
    from tabulate import tabulate

    tight = "" if fits(rows, ROOMY, ROOMY_GAP) else "\\small\\setlength{\\tabcolsep}{3pt}"
    limits = _limits(_natural(rows), numeric)
    header, *body = [list(map(_folded, row, limits)) for row in rows]
    sides = ["right" if number else "left" for number in numeric] if body else None
    lines = tabulate(body, header, "latex_raw", disable_numparse=True, colalign=sides).split("\n")
    for place, heading in reversed(list(enumerate(headings))):
        if not place or heading != headings[place - 1]:
            words = _folded(heading, ROOMY - 2 * ROOMY_GAP)
            line = f" \\multicolumn{{{len(header)}}}{{l}}{{\\itshape {words}}} \\\\"
            lines.insert(4 + place, "\\hline\n" * bool(place) + line)
    top = ["\\begin{table}", f"\\centering{tight}", f"\\caption{{{text.latex(caption)}}}"]
    return "\n".join([*top, *lines, "\\end{table}\n"])


def _letter_width(letter: str) -> float:
    if "U+" in (written := text.latex(letter)):
        return width(written.replace("{", "").replace("}", ""))
    usual = 1.03 if letter in "MW" else 0.56 if letter.islower() and letter != "w" else 0.79
    return next((ems for letters, ems in WIDTHS if letter in letters), usual)


def _natural(rows: Rows) -> list[float]:
    return [max(map(width, column)) for column in zip(*rows, strict=True)]


def _limits(natural: list[float], numeric: Sequence[bool]) -> list[float]:
    """Numbers keep their width. Columns of text share the rest, and the narrow ones go first."""
    limits = list(natural)
    texts = sorted((c for c, number in enumerate(numeric) if not number), key=natural.__getitem__)
    room = TIGHT - TIGHT_GAP * len(natural) - sum(natural) + sum(natural[c] for c in texts)
    for done, column in enumerate(texts):
        limits[column] = min(natural[column], max(NARROWEST, room / (len(texts) - done)))
        room -= limits[column]
    return limits


def _folded(words: str, limit: float) -> str:
    """As LaTeX, on as many lines as it takes. They break after a space or a mark, if possible."""
    lines = [""]
    for word in re.split(r"(?<=[ _/,:@-])", words):
        for piece in [word] if width(word) <= limit else word:
            if lines[-1] and width((lines[-1] + piece).rstrip()) > limit:
                lines.append("")
            lines[-1] += piece
    if len(lines) == 1:
        return text.latex(words)
    stacked = "\\\\".join(text.latex(line.strip()) for line in lines)
    return f"\\begin{{tabular}}[t]{{@{{}}l@{{}}}}{stacked}\\end{{tabular}}"
