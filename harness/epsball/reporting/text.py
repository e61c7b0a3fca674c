"""Keeps other people's text from being read as markup or terminal codes."""

import re


def printable(text: str) -> str:
    """`text` on one line, with no control characters."""
    return "".join(c if c.isprintable() else " " for c in text)


def markdown(text: str) -> str:
    """`text` as Markdown that shows it literally, in a table cell or a link."""
    special = r"[\\`*~\[\]<>|&$@]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", printable(text))


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
