"""CIFAR-10, as npz files or in the pickled batches that torchvision stores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epsball import Threat
from epsball_plugins.datasets.batches import batch_files, read_batch
from epsball_plugins.datasets.download import Remote
from epsball_plugins.datasets.stored import Arrays, Split, Stored, read_npz

ARCHIVE, UNPACKED = Path("cifar-10-python.tar.gz"), "cifar-10-batches-py"
BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
NAMES = "airplane automobile bird cat deer dog frog horse ship truck"


@dataclass(frozen=True)
class CIFAR10(Stored):
    """Photographs of ten kinds of object, 3x32x32 (Krizhevsky 2009)."""

    classes = 10
    threats = Threat("Linf", "8/255"), Threat("L2", 0.5), Threat("L1", 12), Threat("L0", 24)
    title = "CIFAR-10"
    sample = "cifar10_test_first200.npz", 200
    digests = {  # noqa: RUF012
        "train": (
            "47af8b02cfcfb6cdf3dbbd1969ad7f1b70f4413f6f80f437b020ee4e5bc8304a",
            "2b7cd2f24487317614016b72ffd53071c3062f592f0eb300c18a770d41ae1253",
        ),
        "test": (
            "f9b1e2130bab680db56eb06d886f7f1ad0f1183907ceff4659d1735c890f5b04",
            "cec8a24a1e92aa2ecaa0bbd3dbfa86bf6cd8759fbd209a832824c8cf0afca9d5",
        ),
    }

    def class_names(self) -> list[str]:
        return NAMES.split()

    def remotes(self, split: Split) -> list[Remote]:
        from torchvision.datasets import CIFAR10 as source

        return [Remote([source.url], source.tgz_md5, ARCHIVE)]

    def read(self, folder: Path, split: Split) -> Arrays | None:
        if (npz := folder / "cifar10" / f"{split}.npz").is_file():
            return read_npz(npz)
        names = [f"{UNPACKED}/{name}" for name in BATCHES[split]]
        if (files := batch_files(folder, names, ARCHIVE)) is None:
            return None
        images, labels = zip(*(read_batch(files[name], b"labels") for name in names), strict=True)
        return np.concatenate(images), np.concatenate(labels)
