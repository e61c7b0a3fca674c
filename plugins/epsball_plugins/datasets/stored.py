"""A data set that lives in the data folder, and is checked against digests."""

import gzip
import hashlib
import os
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from epsball import Dataset, EpsballError
from epsball_plugins.datasets.download import DownloadFailed, Remote, download

Split = Literal["train", "test"]
Arrays = tuple[NDArray[np.uint8], NDArray[np.int64]]
"""Images as (n, height, width, channels), and labels."""
SAMPLES = Path(__file__).parent / "samples"
MOST_BYTES = 2**28
"""In a file of any of these data sets, once it is unpacked."""


def data_folder() -> Path:
    named = os.environ.get("EPSBALL_DATA_DIR")
    return Path(named).expanduser() if named else user_cache_path("epsball")


def read_npz(path: Path) -> Arrays:
    with np.load(path) as archive:
        check_size(sum(member.file_size for member in archive.zip.infolist()))
        return archive["images"], archive["labels"]


class Mismatch(Exception):
    """Files that are not the data set's."""


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"a file is past the limit of {MOST_BYTES:,} bytes")


def content_of(path: Path, unpack: bool = False) -> bytes:
    with gzip.open(path) if unpack else path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    check_size(len(content))
    return content


def checked(content: bytes, md5: str) -> bytes:
    """`content`, if it has the digest that torchvision lists for it."""
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
        raise Mismatch
    return content


@dataclass(frozen=True)
class Stored(Dataset):
    title: ClassVar[str]
    sample: ClassVar[tuple[str, int]] = "", 0
    """The embedded file of the first test images, and how many it holds."""
    digests: ClassVar[Mapping[Split, tuple[str, str]] | None] = None
    """SHA-256 of each split's images and labels as bytes. Without them, `read` checks its files."""

    root: Path | None = None
    """In place of the data folder."""

    @abstractmethod
    def remotes(self, split: Split) -> list[Remote]:
        """The files to download for a split."""

    @abstractmethod
    def read(self, folder: Path, split: Split) -> Arrays | None:
        """The split, or None where its files are not in `folder`."""

    def load(self, split: Split, n: int | None) -> Arrays:
        name, size = self.sample
        if split == "test" and n is not None and n <= size:
            return read_npz(SAMPLES / name)
        folder = self.root or data_folder()
        if (arrays := self._checked(folder, split)) is not None:
            return arrays
        try:
            for remote in self.remotes(split):
                download(remote, folder)
        except DownloadFailed as error:
            sampled = size and split == "test"
            smaller = f", or use the embedded sample with -n {size}" if sampled else ""
            raise EpsballError(
                f"The {self.title} {split} set is not in {folder}, and {error}. "
                f"Set EPSBALL_DATA_DIR to a folder that holds it{smaller}."
            ) from None
        arrays = self._checked(folder, split)
        assert arrays is not None
        return arrays

    def _checked(self, folder: Path, split: Split) -> Arrays | None:
        subject = f"The {self.title} {split} set in {folder}"
        advice = "Replace its files, or delete them to download it again."
        try:
            if (arrays := self.read(folder, split)) is None:
                return None
            images, labels = np.ascontiguousarray(arrays[0]), arrays[1].astype(np.int64)
            parts = images, labels.astype("u1")
            found = tuple(hashlib.sha256(part.data).hexdigest() for part in parts)
            if self.digests and found != self.digests[split]:
                raise Mismatch
        except Mismatch:
            raise EpsballError(f"{subject} does not match its checksum. {advice}") from None
        except Exception as error:  # gzip, zip, tar and numpy each have errors of their own.
            reason = f"{type(error).__name__}: {str(error)[:100]}"
            raise EpsballError(f"{subject} cannot be read ({reason}). {advice}") from None
        return images, labels
