"""A folder of class folders, and the numbers that class names stand for."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from epsball import limits
from epsball.errors import EpsballError, some
from epsball.loading.pictures import is_picture

NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?")


def class_folders(folder: Path) -> list[Path]:
    """Those with images, but for what tools leave behind, such as `.ipynb_checkpoints`."""
    found = (p for p in folder.iterdir() if p.is_dir() and not p.name.startswith((".", "__")))
    return sorted((p for p in found if any(map(_is_example, p.rglob("*")))), key=lambda p: p.name)


def folder_files(
    folder: str | os.PathLike[str], classes: Sequence[str] | None = None
) -> list[tuple[Path, int]]:
    """The images in a folder of class folders, each with its label, for `Framing.pictures`.

    The classes take turns, so that the first few examples are a fair sample. A label is its
    folder's place in `classes`; or else the number that names it; or else its sorted place.
    """
    pictures = {
        child.name: sorted(filter(_is_example, child.rglob("*")))
        for child in class_folders(Path(folder))
    }
    if not pictures:
        raise EpsballError(
            f"{folder} holds no images in class folders, such as {Path(folder, 'cat', '1.png')}."
        )
    labels = number_classes(list(pictures), classes)
    turns = sorted(
        (place / len(files), labels[name], path)
        for name, files in pictures.items()
        for place, path in enumerate(files)
    )
    return [(path, label) for _, label, path in turns]


def are_numbers(names: Iterable[str]) -> bool:
    return all(NUMBER.fullmatch(name) for name in names)


def number_classes(names: Sequence[str], classes: Sequence[str] | None) -> dict[str, int]:
    """The label of each name. Their order serves where there is no list and they are no numbers."""
    numbers = {name: float(name.replace(",", ".")) for name in names if are_numbers([name])}
    listed = {name.casefold(): place for place, name in enumerate(classes or ())}
    if classes and all(name.casefold() in listed for name in names):
        return {name: listed[name.casefold()] for name in names}
    # Numbers are places in a list of words, but names in a list of numbers.
    if len(numbers) == len(set(names)) and not (classes and are_numbers(classes)):
        if odd := [name for name, n in numbers.items() if not (n.is_integer() and 0 <= n < 2**31)]:
            raise EpsballError(f"Labels are whole numbers from 0, unlike {some(odd)}.")
        return {name: int(number) for name, number in numbers.items()}
    if classes:
        strangers = sorted({name for name in names if name.casefold() not in listed})
        raise EpsballError(f"The list of classes lacks {some(map(repr, strangers))}.")
    if numbers:
        words = sorted(set(names) - numbers.keys())
        raise EpsballError(
            f"Some classes are numbers and others are not: {some(map(repr, words))}. "
            "Use numbers throughout, or list the model's classes in classes.txt."
        )
    return {name: place for place, name in enumerate(names)}


def read_text(path: Path) -> str:
    try:
        text = limits.TABLE.read(path).decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    except OSError as error:
        raise EpsballError(f"Cannot read {path}: {error.strerror}.") from None
    if "\0" in text:
        raise EpsballError(f"{path} is not in UTF-8. Save it as UTF-8 (in Excel, CSV UTF-8).")
    return text


def read_classes(path: Path) -> list[str]:
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not names or len({name.casefold() for name in names}) < len(names):
        raise EpsballError(f"{path} must name each class once, one a line, in the model's order.")
    return names


def _is_example(path: Path) -> bool:
    return is_picture(path) and not path.parent.name.startswith((".", "__")) and not path.is_dir()
