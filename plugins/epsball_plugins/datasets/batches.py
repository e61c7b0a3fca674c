"""The pickled batches of CIFAR-10 and CIFAR-100."""

import io
import pickle
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from epsball_plugins.datasets.stored import Arrays, check_size, content_of


def batch_files(folder: Path, names: list[str], archive: Path) -> dict[str, bytes] | None:
    """The named files, from `folder` or else from the archive in it."""
    if all((folder / name).is_file() for name in names):
        return {name: content_of(folder / name) for name in names}
    return _members(folder / archive, names) if (folder / archive).is_file() else None


def _members(path: Path, names: list[str]) -> dict[str, bytes]:
    found = {}
    with tarfile.open(path) as archive:
        for member in archive:
            check_size(member.offset_data + member.size)
            if member.name in names and (file := archive.extractfile(member)):
                found[member.name] = file.read()
    return found


class _Inert:
    """Stands in for every class and function that a pickle names, and only keeps its state."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        return _Inert


def read_batch(content: bytes, labels: bytes) -> Arrays:
    """Reads a batch without running any code that it names."""
    batch = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    _, shape, _, fortran, pixels = batch[b"data"].state
    rows = np.frombuffer(pixels, np.uint8).reshape(shape, order="F" if fortran else "C")
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), np.array(batch[labels])
