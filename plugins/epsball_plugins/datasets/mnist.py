"""MNIST and Fashion-MNIST, in the IDX files that torchvision stores."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from epsball import Threat
from epsball_plugins.datasets.download import Remote
from epsball_plugins.datasets.stored import Arrays, Split, Stored, checked, content_of

RAW = Path("MNIST", "raw")
PREFIXES = {"train": "train", "test": "t10k"}
CLOTHES = "T-shirt/top,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot"


@dataclass(frozen=True)
class MNIST(Stored):
    """Handwritten digits, 1x28x28 (LeCun, Cortes and Burges)."""

    classes = 10
    threats = Threat("Linf", 0.3), Threat("L2", 2.0), Threat("L1", 10), Threat("L0", 12)
    title = "MNIST"
    sample = "mnist_test_first1000.npz", 1000
    digests = {  # noqa: RUF012
        "train": (
            "741c988805d008ac6e4c904b69001ba184c24b2c540a4ef403f4c71b676cf757",
            "1feba77c54802fa5339a11837ea4b2866434b83314ec45192930f1df69120c13",
        ),
        "test": (
            "6d87418db22cc8025d05968bec9bd5c3932904b23485740db143a061a2c9d161",
            "ddeff807876a9661a1110d45c266c86239a3a1b7d37da0c3716a7a683c852ff5",
        ),
    }

    def remotes(self, split: Split) -> list[Remote]:
        return _remotes("MNIST", split)

    def read(self, folder: Path, split: Split) -> Arrays | None:
        images = _content(folder / RAW / f"{PREFIXES[split]}-images-idx3-ubyte")
        labels = _content(folder / RAW / f"{PREFIXES[split]}-labels-idx1-ubyte")
        return None if images is None or labels is None else _arrays(images, labels)


@dataclass(frozen=True)
class FashionMNIST(Stored):
    """Ten kinds of clothing, 1x28x28 (Xiao, Rasul and Vollgraf 2017)."""

    classes = 10
    threats = (Threat("Linf", 0.1),)
    title = "Fashion-MNIST"

    def class_names(self) -> list[str]:
        return CLOTHES.split(",")

    def remotes(self, split: Split) -> list[Remote]:
        return _remotes("FashionMNIST", split)

    def read(self, folder: Path, split: Split) -> Arrays | None:
        files = [(folder / remote.place, remote.md5) for remote in self.remotes(split)]
        if not all(path.is_file() for path, _ in files):
            return None
        return _arrays(*(gzip.decompress(checked(content_of(path), md5)) for path, md5 in files))


def _remotes(title: str, split: Split) -> list[Remote]:
    """The images, then the labels."""
    import torchvision

    source = getattr(torchvision.datasets, title)
    return [
        Remote([mirror + name for mirror in source.mirrors], md5, Path(title, "raw", name))
        for name, md5 in sorted(source.resources)
        if name.startswith(PREFIXES[split])
    ]


def _arrays(images: bytes, labels: bytes) -> Arrays:
    return (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1),
        np.frombuffer(labels, np.uint8, offset=8).astype(np.int64),
    )


def _content(path: Path) -> bytes | None:
    if path.is_file():
        return content_of(path)
    packed = path.with_suffix(".gz")
    return content_of(packed, unpack=True) if packed.is_file() else None
