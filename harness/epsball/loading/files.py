"""The user's own data on disk: an `.npz`, a folder of class folders, or a CSV."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epsball import options
from epsball.errors import EpsballError, some
from epsball.loading.arrays import read_arrays
from epsball.loading.folders import (
    are_numbers,
    class_folders,
    folder_files,
    number_classes,
    read_classes,
)
from epsball.loading.pictures import Framing
from epsball.loading.tables import read_table

TABLES = ".csv", ".tsv"
CLASS_LIST = "classes.txt"
SPLITS = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}


@dataclass(frozen=True)
class _Reading(Framing):
    classes: Path | None = None
    """A file with the model's classes, one a line."""


def names_files(spec: str) -> bool:
    path = _split(spec)[0]
    return os.path.exists(path) or path.suffix.lower() in (".npz", *TABLES) or "/" in spec  # noqa: PTH110


def read_files(spec: str, split: str, framing: Framing | None) -> tuple[Any, list[str] | None]:
    """The data, and the names of its classes if only their sorted order gave the labels."""
    path, given = _split(spec)
    if not os.path.exists(path):  # noqa: PTH110
        raise EpsballError(f"There is no file or folder {path}.")
    if path.suffix.lower() == ".npz" and path.is_file():
        chosen = options.split(f":{given}")[1]
        if chosen.keys() - {"white"}:
            raise EpsballError("An .npz is used as it is, and takes no option but white.")
        white = Framing(**chosen).white  # type: ignore[arg-type]
        others = SPLITS["train" if split == "test" else "test"]
        return read_arrays(path, SPLITS[split], others, white), None
    reading = options.build(path.name, _Reading, options.split(f":{given}")[1])
    assert isinstance(reading, _Reading)
    classes = listed_classes(spec)
    if path.is_dir():
        folder = _split_folder(path, split)
        files = folder_files(folder, classes)
        order = [child.name for child in class_folders(folder)]
        numbered = are_numbers({file.relative_to(folder).parts[0] for file, _ in files})
    elif path.suffix.lower() in TABLES:
        rows = [(file, label.casefold()) for file, label in read_table(path, SPLITS[split])]
        order = sorted({label for _, label in rows})
        labels, numbered = number_classes(order, classes), are_numbers(order)
        files = [(file, labels[label]) for file, label in rows]
    else:
        raise EpsballError(f"{path} is not an .npz, a .csv or a folder of class folders.")
    return reading.following(framing).pictures(files), None if classes or numbered else order


def listed_classes(spec: str) -> list[str] | None:
    """The names in the class list that the data's options give, or that lies beside it."""
    path, given = _split(spec)
    named = options.split(f":{given}")[1].get("classes")
    beside = (path if path.is_dir() else path.parent) / CLASS_LIST
    return read_classes(Path(named or beside)) if named or beside.is_file() else None


def _split(spec: str) -> tuple[Path, str]:
    """A path may hold a colon itself, so only `:option=` starts the options."""
    place, colon, given = spec.rpartition(":")
    if os.path.exists(spec) or not colon or "=" not in given:  # noqa: PTH110
        place, given = spec, ""
    return Path(os.path.expanduser(place)), given  # noqa: PTH111


def _split_folder(folder: Path, split: str) -> Path:
    children = {child.name.lower(): child for child in class_folders(folder)}
    # A class may be called "train" too, but it then holds images and no class folders.
    splits = children.keys() & {name for names in SPLITS.values() for name in names}
    nested = any(class_folders(children[name]) for name in splits)
    if not nested and (not children or splits != children.keys()):
        return folder
    for name in SPLITS[split]:
        if name in children:
            return children[name]
    raise EpsballError(f"{folder} holds {some(children)}, and no {split} folder.")
