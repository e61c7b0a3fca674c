"""Labelled images from tensors, arrays or a torch `Dataset`, read a slice at a time."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from epsball import limits
from epsball.errors import EpsballError, PluginError, brief, some
from epsball.loading.files import names_files, read_files
from epsball.loading.methods import resolve_as
from epsball.loading.pictures import Framing, Pictures, channels_last
from epsball.methods import Dataset
from epsball.options import values, written
from epsball.registry import Registry

PIXEL_ROUNDING = 1e-6
"""Pixels this far outside [0, 1] are rounding, as resizing leaves, and are clipped."""
WHITES = {torch.uint8: 255, torch.uint16: 65535}
DIM = 0.063
"""Whole numbers that all stay below this share of their range were meant for a smaller one."""


@dataclass
class Examples:
    """The first `n` of some data. `take` gives float images in [0, 1] and int64 labels."""

    source: Any
    n: int
    name: str | None = None
    dataset: Dataset | None = None
    sorted_names: list[str] | None = None
    """The classes, where nothing but their sorted order gave the labels."""
    _white_assumed: bool = field(default=False, init=False, repr=False, compare=False)
    """Whether the images were scaled by the highest value that their type can hold."""

    def __len__(self) -> int:
        return self.n

    def take(self, start: int, stop: int) -> tuple[Tensor, Tensor]:
        stop = min(stop, self.n)
        if isinstance(self.source, tuple):
            images, labels = (part[start:stop] for part in self.source)
            return self._scaled(_tensor(images, "images")), class_indices(labels)
        items = [self.source[row] for row in range(start, stop)]
        if not all(isinstance(item, tuple | list) and len(item) >= 2 for item in items):
            raise EpsballError("Each item of a Dataset must be a pair (image, label).")
        images, labels = ([item[part] for item in items] for part in (0, 1))
        x = _tensor(images, "images")
        if x.ndim == 3 and hasattr(images[0], "getbands"):  # Grey PIL images have no channel axis.
            x = x[:, None]
        return self._scaled(x), class_indices(labels)

    def check_brightest(self, value: float) -> None:
        """Refuses images that came out nearly black, as 0 and 1 stored in bytes do."""
        files = isinstance(self.source, Pictures) and not self.source.framing.white
        if 0 < value < DIM and (files or self._white_assumed):
            raise EpsballError(
                f"The images are nearly black: the brightest pixel is {value:.2%} of white. Give "
                "floats in [0, 1], or say which value is white, as in PATH:white=1 or "
                "PATH:white=4095."
            )

    def shards(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return (self.take(start, start + size) for start in range(0, self.n, size))

    def check_classes(self, classes: int) -> None:
        """Sorted names give the model's own labels only if none is missing."""
        if self.sorted_names and len(self.sorted_names) != classes:
            raise EpsballError(
                f"The model has {classes} classes and the data names {len(self.sorted_names)} "
                f"({some(self.sorted_names)}), so their labels are not known. List the model's "
                "classes in order, one a line, in classes.txt with the data; or number them."
            )

    def survey(self, size: int) -> tuple[str, int]:
        """Checks every example. Returns the data's digest and its highest label."""
        first, again = (self.take(0, min(size, 32))[0] for _ in range(2))
        if not torch.equal(first, again):
            raise EpsballError("The images change between reads. Remove any random augmentation.")
        images, labels, highest, shapes = hashlib.sha256(), hashlib.sha256(), 0, set()
        brightest = 0.0
        for x, y in self.shards(size):
            brightest = max(brightest, float(x.max()))
            images.update(x.cpu().numpy().data)
            labels.update(y.cpu().numpy().data)
            highest = max(highest, int(y.max()))
            shapes.add(x.shape[1:])
        if len(shapes) > 1:
            raise EpsballError("The images differ in size. Resize them to one size.")
        self.check_brightest(brightest)
        return hashlib.sha256(images.digest() + labels.digest()).hexdigest(), highest

    def _scaled(self, x: Tensor) -> Tensor:
        self._white_assumed |= x.dtype in WHITES
        return _images(x)


def load_examples(
    data: object,
    n: int | None,
    registry: Registry,
    split: Literal["train", "test"] = "test",
    framing: Framing | None = None,
) -> Examples:
    """`data` is a registered name, a path, a pair (images, labels) or a torch `Dataset`.

    `framing` is how the model wants image files read.
    """
    if n is not None and (isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1):
        raise EpsballError(f"n must be a whole number of at least 1, but it is {n!r}.")
    name, dataset, sorted_names = None, named_dataset(data, registry), None
    if dataset is None and isinstance(data, str | os.PathLike):
        data, sorted_names = read_files(os.fspath(data), split, framing)
    elif dataset is not None:
        name = resolve_as(Dataset, "datasets", data, registry)[0]  # type: ignore[type-abstract]
        if isinstance(dataset, Framing):
            dataset = dataset.following(framing)
        try:
            data = dataset.load(split, n)
        except EpsballError:
            raise
        except Exception as error:
            raise PluginError(f"The data set '{name}' failed to load: {brief(error)}") from error
        # Only a registered name can load the data again. Other data is stored with the run.
        name = written(name, values(dataset)) if registry.matches("datasets", name) else None
    source, size = _source(data)
    if size == 0:
        raise EpsballError("The data holds no examples.")
    if n is not None and n > size:
        raise EpsballError(f"n is {n}, but the data holds only {size} examples.")
    return Examples(source, int(n or size), name, dataset, sorted_names)


def named_dataset(data: object, registry: Registry) -> Dataset | None:
    """The `Dataset` that `data` is or names, unread. A registered name wins over a path."""
    if isinstance(data, str):
        registered = registry.matches("datasets", data.partition(":")[0].strip())
        if not registered and names_files(data):
            return None
    elif not isinstance(data, Dataset):
        return None
    return resolve_as(Dataset, "datasets", data, registry)[1]  # type: ignore[type-abstract]


def _source(data: Any) -> tuple[Any, int]:
    if isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], tuple):
        try:
            sizes = len(data[0]), len(data[1])
        except TypeError:
            raise EpsballError("Images and labels must be batches, one row an example.") from None
        if sizes[0] != sizes[1]:
            raise EpsballError(f"There are {sizes[0]} images but {sizes[1]} labels.")
        return tuple(data), sizes[0]
    indexable = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if not indexable or isinstance(data, Tensor | np.ndarray | dict | tuple):
        raise EpsballError(
            "The data must be a name, a path, a pair (images, labels) or a torch Dataset with "
            f"a length, not {type(data).__name__}."
        )
    return data, len(data)


def _tensor(values: Any, what: str) -> Tensor:
    try:
        if isinstance(values, Tensor):
            return values.detach()
        if isinstance(values, list | tuple) and isinstance(values[0], Tensor):
            return torch.stack(list(values)).detach()
        return torch.from_numpy(np.array(values))
    except (RuntimeError, TypeError, ValueError) as error:
        raise EpsballError(f"The {what} do not form one array ({brief(error)}).") from None


def _images(x: Tensor) -> Tensor:
    if x.ndim < 2 or not x.numel():
        raise EpsballError(f"Images must have shape (n, channels, height, width), not {x.shape}.")
    limits.IMAGE.check(x.shape[1:].numel(), f"The shape {tuple(x.shape[1:])}")
    if x.dtype in WHITES:
        if x.ndim == 4 and x.shape[3] == 4 < x.shape[1]:
            raise EpsballError("The images look like RGBA. Drop the alpha: images[..., :3].")
        if channels_last(x.shape):
            x = x.permute(0, 3, 1, 2)
        return x.contiguous().float() / WHITES[x.dtype]
    if not x.is_floating_point():
        raise EpsballError(f"Images must be floats in [0, 1], or uint8, but they are {x.dtype}.")
    if channels_last(x.shape) and min(x.shape[1:3]) > 4:
        raise EpsballError(
            f"Float images of shape {tuple(x.shape[1:])} look like (height, width, channels). "
            "Put the channels first, as images.permute(0, 3, 1, 2) does."
        )
    x = x.to(torch.float64 if x.dtype == torch.float64 else torch.float32)
    if not x.isfinite().all():
        raise EpsballError("The images hold NaN or infinity.")
    low, high = float(x.min()), float(x.max())
    if low < -PIXEL_ROUNDING or high > 1 + PIXEL_ROUNDING:
        fix = (
            "Divide them by 255."
            if low >= 0 and high > 16
            else "Pass them unnormalised, and normalise inside the model or with mean= and std=."
        )
        raise EpsballError(
            f"Pixels must lie in [0, 1], but they run from {low:g} to {high:g}. {fix}"
        )
    return x.clamp(0, 1).contiguous()


def class_indices(values: object, what: str = "labels") -> Tensor:
    y = _tensor(values, what)
    if y.shape[1:].numel() != 1:
        raise EpsballError(
            f"{what.title()} must be one class index an image, but each has shape "
            f"{tuple(y.shape[1:])}. Multi-label targets are not supported; for one-hot labels, "
            "pass y.argmax(1)."
        )
    whole = y.reshape(-1).long().clone()
    if (whole != y.reshape(-1)).any() or (whole < 0).any():
        raise EpsballError(f"{what.title()} must be class indices: whole numbers from 0.")
    return whole
