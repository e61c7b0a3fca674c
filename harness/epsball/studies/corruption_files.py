"""Reads the published CIFAR-10-C and ImageNet-C files, a shard at a time."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from epsball.corruption import SEVERITIES
from epsball.errors import EpsballError, brief
from epsball.loading.examples import Examples
from epsball.loading.files import CLASS_LIST
from epsball.loading.folders import are_numbers, class_folders, folder_files, read_classes
from epsball.loading.pictures import Framing, Pictures
from epsball.records.corruptions import COMMON, Cell, Source
from epsball.records.files import file_digest
from epsball.records.run import MethodRecord
from epsball.studies.corruption_sources import check_once

LABELS = "labels.npy"
IMAGENET_CLASSES, IMAGENET_SHAPE = 1000, (3, 224, 224)


class Published:
    """CIFAR-10-C's `NAME.npy` files, or ImageNet-C's `NAME/SEVERITY/CLASS` folders."""

    def __init__(
        self, folder: str | os.PathLike[str], specs: Sequence[object], severities: Sequence[int]
    ) -> None:
        root = Path(folder).expanduser()
        if not os.path.isdir(root):  # noqa: PTH112
            raise EpsballError(f"There is no folder {root}. Unpack the published archives first.")
        if not all(isinstance(s, str) and re.fullmatch(r"[\w-]+", s) for s in specs):
            raise EpsballError("Published corruptions are chosen by name, and take no options.")
        names = [str(spec).replace("_", "-") for spec in specs or COMMON]
        check_once(names)
        self._places, self._severities = {n: _place(root, n) for n in names}, list(severities)
        self._first: Cell = names[0], severities[0]
        self._reader: _Arrays | _Folders
        if all(place.is_file() for place in self._places.values()):
            self._reader = _Arrays(self._places)
        else:
            self._reader = _Folders(self._places, self._first, root / CLASS_LIST)

    @property
    def data(self) -> Any:
        """The first cell, which stands for the clean images where those are not given."""
        return self._reader.data(self._first)

    def check_classes(self, classes: int) -> None:
        self._examples(self._first).check_classes(classes)

    def describe(self, clean: Examples) -> Source:
        """Hashes the files."""
        n, labels = len(clean), self._reader.labels
        if n > len(labels):
            raise EpsballError(
                f"The published files hold {len(labels):,} examples, and the data has {n:,}. "
                "Name the data that they were made from, or fewer examples (-n)."
            )
        usual = clean.take(0, 1)[0].shape[1:] == IMAGENET_SHAPE
        return Source(
            kind="published",
            corruptions=[MethodRecord(name=name) for name in self._places],
            severities=self._severities,
            digests=self._reader.digests(self._severities, n),
            imagenet=usual and self._reader.imagenet,
        )

    def images(self, cell: Cell, start: int, x: Tensor, y: Tensor, seed: int) -> Tensor:
        made, labels = self._examples(cell).take(start, start + len(x))
        if not torch.equal(labels, y.cpu()):
            raise EpsballError(
                "The published files have other labels than the data. Name the data that they "
                "were made from, or none."
            )
        if made.shape != x.shape:
            raise EpsballError(
                f"{self._places[cell[0]]} holds images of shape {tuple(made.shape[1:])}, and the "
                f"others have {tuple(x.shape[1:])}. Published images are never resized."
            )
        return made.to(x)

    def _examples(self, cell: Cell) -> Examples:
        reader = self._reader
        return Examples(reader.data(cell), len(reader.labels), sorted_names=reader.sorted_names)


def _place(root: Path, name: str) -> Path:
    """It may lie one folder down, as when each archive was unpacked into a folder of its own."""
    stem = name.replace("-", "_")
    for pattern in (f"{stem}.npy", stem, f"*/{stem}.npy", f"*/{stem}"):
        if len(found := sorted(root.glob(pattern))) > 1:
            raise EpsballError(f"Both {found[0]} and {found[1]} exist. Name one set's folder.")
        if found:
            return found[0]
    raise EpsballError(
        f"{root} holds neither {stem}.npy nor a folder {stem}. To run on part of the set, name "
        "the corruptions (--corruption)."
    )


class _Arrays:
    """Each file holds the five severities in turn. It is mapped anew for each shard."""

    imagenet, sorted_names = False, None

    def __init__(self, places: dict[str, Path]) -> None:
        self._places, self._labels_path = places, next(iter(places.values())).with_name(LABELS)
        labels, parts = np.array(_mapped(self._labels_path)), len(SEVERITIES)
        for path in places.values():
            images = _mapped(path)
            if images.ndim != 4 or images.dtype != np.uint8 or len(images) % parts:
                raise EpsballError(f"{path} must hold five equal runs of uint8 images.")
            self.labels = labels.ravel()[: len(images) // parts]
            if not np.array_equal(labels, np.tile(self.labels, parts)) or (
                len(labels) != len(images)
            ):
                raise EpsballError(
                    f"{self._labels_path} must hold a label for each of the {len(images):,} "
                    f"images in {path.name}, and the same ones at every severity."
                )

    def data(self, cell: Cell) -> tuple[Any, Any]:
        n = len(self.labels)
        return _mapped(self._places[cell[0]])[(cell[1] - 1) * n : cell[1] * n], self.labels

    def digests(self, severities: Sequence[int], n: int) -> dict[str, str]:
        paths = self._labels_path, *self._places.values()
        return {path.name: file_digest(path) for path in paths}


def _mapped(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise EpsballError(f"{path} cannot be read as a plain array ({brief(error)}).") from None


@dataclass(frozen=True)
class _AsStored(Framing):
    upright = False


class _Folders:
    """Every cell has the same files, so only the first one is listed."""

    def __init__(self, places: dict[str, Path], first: Cell, class_list: Path) -> None:
        self._places, folder = places, self._folder(places, first)
        classes = read_classes(class_list) if class_list.is_file() else None
        files, names = folder_files(folder, classes), [c.name for c in class_folders(folder)]
        wordnet = all(re.fullmatch(r"n\d{8}", name) for name in names)
        if wordnet:  # The official order, as the data set `imagenet` has it.
            files.sort(key=lambda pair: pair[0].name)
        self.imagenet = wordnet and len(names) == IMAGENET_CLASSES
        self.sorted_names = None if classes or are_numbers(names) else names
        self.labels = np.array([label for _, label in files])
        self._files = [(path.relative_to(folder), label) for path, label in files]
        self._framing = _AsStored(channels=3 if wordnet else None).pictures(files[:100]).framing

    def data(self, cell: Cell) -> Pictures:
        return Pictures(_Under(self._folder(self._places, cell), self._files), self._framing)  # type: ignore[arg-type]

    def digests(self, severities: Sequence[int], n: int) -> dict[str, str]:
        found = {}
        for name, place in self._places.items():
            folders = [self._folder(self._places, (name, severity)) for severity in severities]
            each = (file_digest(folder / path) for folder in folders for path, _ in self._files[:n])
            found[place.name] = hashlib.sha256("".join(each).encode()).hexdigest()
        return found

    @staticmethod
    def _folder(places: dict[str, Path], cell: Cell) -> Path:
        if not (folder := places[cell[0]] / str(cell[1])).is_dir():
            raise EpsballError(f"There is no folder {folder}, for severity {cell[1]}.")
        return folder


@dataclass(frozen=True)
class _Under:
    """Files in a folder, whose paths are joined only as they are read."""

    folder: Path
    files: Sequence[tuple[Path, int]]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Path, int]:
        path, label = self.files[row]
        return self.folder / path, label
