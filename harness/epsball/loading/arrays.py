"""The images and labels of an `.npz`. Large images are read from the disk as they are needed."""

import math
import shutil
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from epsball import limits
from epsball.errors import EpsballError, brief, some
from epsball.loading.pictures import channels_last

NAMES = ("images", "labels"), ("x", "y"), ("data", "targets"), ("data", "labels")
HELD_BYTES = 4 * limits.MIB
"""An array up to this size is read at once."""


def read_arrays(
    path: Path, wanted: Sequence[str], others: Sequence[str], white: int | None
) -> tuple["Images", Any]:
    """`wanted` are the names of the split to read, and `others` those of the splits to leave."""
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_archive(archive, path)
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            names, held = _pair_in(members, wanted), some(members)
            if names is None and _pair_in(members, others):
                raise EpsballError(f"{path} holds {held}, and no {wanted[0]} split.")
            if names is None and len(members) != 2:
                raise EpsballError(
                    f"{path} must hold the arrays images and labels, but it holds {held}."
                )
            found = [_array(archive, path, members[name]) for name in names or members]
    except EpsballError:
        raise
    except Exception as error:  # zip, zlib and numpy each have errors of their own.
        raise EpsballError(f"{path} cannot be read as plain arrays ({brief(error)}).") from None
    images, labels = found if names else sorted(found, key=lambda array: -len(array.shape))
    return Images(images, white), labels


def _pair_in(members: dict[str, str], splits: Sequence[str]) -> tuple[str, str] | None:
    forms = [form for name in splits for form in (f"{{}}_{name}", f"{name}_{{}}")]
    pairs = ((form.format(x), form.format(y)) for form in (*forms, "{}") for x, y in NAMES)
    return next((pair for pair in pairs if set(pair) <= members.keys()), None)


def _array(archive: zipfile.ZipFile, path: Path, name: str) -> "NDArray[Any] | _Rows":
    member = archive.getinfo(name)
    with archive.open(member) as file:
        old = npy.read_magic(file) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
            file
        )
        header = file.tell()
        limits.IMAGE.check(math.prod(shape[1:]), f"In {path}, the shape {shape}")
        if dtype.hasobject or math.prod(shape) * dtype.itemsize != member.file_size - header:
            raise ValueError(f"{name} holds objects, or not as many values as it says")
        if member.file_size <= HELD_BYTES or fortran or len(shape) < 2:
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)
        if member.compress_type != zipfile.ZIP_STORED:
            rows = _Rows(tempfile.TemporaryFile(), 0, shape, dtype, (path, name))  # noqa: SIM115
            shutil.copyfileobj(file, rows.file)
            return rows
        while file.read(limits.MIB):  # This checks its CRC.
            pass
    rows = _Rows(path.open("rb"), member.header_offset, shape, dtype, (path, name))
    rows.file.seek(rows.start + 26)  # A local header has 30 bytes, and ends in two lengths.
    rows.start += 30 + sum(struct.unpack("<HH", rows.file.read(4))) + header
    return rows


def _reopened(path: Path, name: str) -> "NDArray[Any] | _Rows":
    with zipfile.ZipFile(path) as archive:
        return _array(archive, path, name)


@dataclass(eq=False)
class _Rows:
    """An array that lies in `file` from `start`. It is not mapped, since that counts as memory."""

    file: IO[bytes]
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    origin: tuple[Path, str]

    def __post_init__(self) -> None:
        weakref.finalize(self, self.file.close)

    def __reduce__(self) -> tuple[object, tuple[Path, str]]:
        return _reopened, self.origin

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, last, _ = rows.indices(len(self))
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.file.seek(self.start + first * size)
        content = self.file.read(size * (count := max(0, last - first)))
        if len(content) < size * count:
            raise EpsballError(f"{self.origin[0]} was cut short while it was in use.")
        return np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:])


@dataclass(frozen=True)
class Images:
    """Slices of an array of images, with their channels first."""

    array: NDArray[Any] | _Rows
    white: int | None

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        images = self.array[rows]
        if self.white and images.dtype.kind in "buif":
            images = images.astype(np.float32) / self.white
        if images.ndim == 3:
            return images[:, None]
        return images.transpose(0, 3, 1, 2) if channels_last(images.shape) else images
