"""Keeps other people's text from being read as markup or terminal codes."""

import re
import unicodedata

LATEX_NAMES = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "`": "asciigrave",
    "<": "less",
    ">": "greater",
    "|": "bar",
    "{": "braceleft",
    "}": "braceright",
}
LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
LATEX_LETTERS = dict(
    zip("ßæÆøØœŒłŁ", ["ss", "ae", "AE", "o", "O", "oe", "OE", "l", "L"], strict=True)
)
LATEX_SIGNS = {
    "\N{EN DASH}": "textendash",
    "\N{EM DASH}": "textemdash",
    "\N{RIGHT SINGLE QUOTATION MARK}": "textquoteright",
    "\N{HORIZONTAL ELLIPSIS}": "dots",
}
LATEX_SYMBOLS = {
    "\N{SCRIPT SMALL L}": "ell",
    "\N{MULTIPLICATION SIGN}": "times",
    "\N{MICRO SIGN}": "mu",
    "\N{GREEK SMALL LETTER LAMDA}": "lambda",
    "\N{GREEK CAPITAL LETTER LAMDA}": "Lambda",
    "ε": "varepsilon",
    "∞": "infty",
    "±": "pm",
    "≤": "leq",
    "≥": "geq",
    "→": "rightarrow",
}
GREEK = re.compile(
    "GREEK (?:SMALL LETTER (ALPHA|BETA|GAMMA|DELTA|ZETA|ETA|THETA|IOTA|KAPPA|MU|NU|XI|PI|RHO|SIGMA"
    "|TAU|UPSILON|PHI|CHI|PSI|OMEGA)|CAPITAL LETTER (GAMMA|DELTA|THETA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)


def printable(text: str) -> str:
    """`text` on one line, with no control characters."""
    return "".join(c if c.isprintable() else " " for c in text)


def markdown(text: str) -> str:
    """`text` as Markdown that shows it literally, in a table cell or a link."""
    special = r"[\\`*~\[\]<>|&$@]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", printable(text))


def markdown_paragraph(text: str) -> str:
    """As `markdown`, for a line of its own, whose start could open a heading or a list."""
    opener = r"^(\d*)([#+=.)-])(?!\d)"
    return re.sub(opener, lambda match: f"{match[1]}&#{ord(match[2])};", markdown(text).strip())


def latex(text: str) -> str:
    """`text` as ASCII that shows it literally, with any engine and no package.

    A character that LaTeX's standard fonts lack is shown by its number, as in [U+4E2D].
    """
    whole = unicodedata.normalize("NFC", printable(text))
    # An empty group keeps two hyphens or quotes from becoming one sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", "".join(map(_in_latex, whole)))


def _in_latex(letter: str) -> str:
    if letter in LATEX_NAMES:
        return f"\\text{LATEX_NAMES[letter]}{{}}"
    if letter == '"':
        return "\\texttt{\\char34}"
    if letter.isascii():
        # At the start of a row, the line break before would take a bracket or a star as its own.
        return f"{{{letter}}}" if letter in "[]*" else "\\" * (letter in "$&#%_") + letter
    if name := LATEX_LETTERS.get(letter) or LATEX_SIGNS.get(letter):
        return f"{{\\{name}}}"
    if letter in LATEX_SYMBOLS:
        return f"$\\{LATEX_SYMBOLS[letter]}$"
    if greek := GREEK.fullmatch(unicodedata.name(letter, "")):
        return f"$\\{greek[1].lower() if greek[1] else greek[2].title()}$"
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in LATEX_ACCENTS:
        return f"{{\\{LATEX_ACCENTS[marks[0]]}{{{base}}}}}"
    return f"{{[}}U+{ord(letter):04X}{{]}}"


def csv_cell(text: str) -> str:
    """`text` as a cell that a spreadsheet does not run as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def shortened(text: str, most: int = 32) -> str:
    """`text` for a plot, without its middle if it is long."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def sentence(text: str) -> str:
    """`text` with a full stop, unless it has an end already."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
