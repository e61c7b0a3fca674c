"""Image files as pixels in [0, 1], brought to one size and one number of channels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import BeforeValidator, Field
from torch import Tensor

from epsball import limits
from epsball.errors import EpsballError, brief
from epsball.options import Count, Options

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"}
SUFFIXES |= {".avif", ".webp"}
Side = Annotated[int, Field(ge=1, le=8192)]
Files = Sequence[tuple[Path, int]]


@dataclass(frozen=True)
class Framing(Options):
    """How image files become inputs. What is left unset comes from the model's `Inputs`."""

    upright: ClassVar[bool] = True
    """Whether a photograph is turned as its EXIF tag says."""

    size: Side | None = None
    """The side of the central square to keep."""
    resize: Side | None = None
    """The length of the shorter side before that; by default `size`."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    channels: Annotated[Literal[1, 3], BeforeValidator(int)] | None = None
    background: Literal["black", "white"] | None = None
    """What shows through transparent pixels."""
    white: Count | None = None
    """The value that stands for white, where that is not the highest that the file can hold."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resize and self.size and self.resize < self.size:
            raise EpsballError(f"resize={self.resize} is too small for size={self.size}.")

    def following(self, other: "Framing | None") -> Self:
        """With its unset options taken from `other`. A `size` brings its own `resize`."""
        if other is None:
            return self
        own = self.size is not None
        return replace(
            self,
            size=self.size or other.size,
            resize=self.resize or (None if own else other.resize),
            interpolation=self.interpolation or other.interpolation,
            channels=self.channels or other.channels,
        )

    def pictures(self, files: Files) -> "Pictures":
        """Data for `evaluate` from pairs of a path and a label. Files are read as it needs them."""
        limits.IMAGE.check((self.size or 0) ** 2 * (self.channels or 1), f"size={self.size}")
        if self.size and self.channels:
            return Pictures(files, self)
        sizes, grey = {}, True
        for path, _ in files:
            with _opened(path) as image:
                turned = self.upright and image.getexif().get(0x0112, 1) > 4
                sizes[image.size[::-1] if turned else image.size] = path
                grey &= Image.getmodebase(image.mode) == "L"
        if len(sizes) > 1 and not self.size:
            first, second, *_ = (f"{path} is {w}x{h}" for (w, h), path in sizes.items())
            raise EpsballError(
                f"The images differ in size: {first}, and {second}. To resize and crop them, add "
                "the model's size to the data's path, as in PATH:size=224."
            )
        framing = replace(self, channels=self.channels or (1 if grey else 3))
        for size, path in sizes.items():
            pixels = side**2 if (side := self.size or self.resize) else size[0] * size[1]
            limits.IMAGE.check(pixels * (framing.channels or 1), path)
        return Pictures(files, framing)

    def read(self, path: Path) -> Tensor:
        with _opened(path) as file:
            image = ImageOps.exif_transpose(file) if self.upright else file
            deep = image.mode[0] in "IF"
            top = self.white or (1 if image.mode == "F" else 65535 if deep else 255)
            image = image.convert("F") if deep else self._eight_bit(image, path)
            framed = np.array(self._framed(image, path), np.float32)
            pixels = torch.from_numpy(np.atleast_3d(framed))
            if deep and self.size:  # Floats overshoot at edges, where bytes are clipped.
                pixels = pixels.clamp(*(float(f(np.array(image))) for f in (np.min, np.max)))
        return pixels.permute(2, 0, 1).expand(self.channels or -1, -1, -1) / top

    def _eight_bit(self, image: Image.Image, path: Path) -> Image.Image:
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if self.background:
                image = Image.alpha_composite(Image.new("RGBA", image.size, self.background), image)
            elif self.upright and np.array(image.getchannel("A")).min() < 255:
                raise EpsballError(
                    f"{path} has transparent pixels. Say what shows through them, as in "
                    "PATH:background=white or PATH:background=black."
                )
        return image.convert("L" if self.channels == 1 else "RGB")

    def _framed(self, image: Image.Image, path: Path) -> Image.Image:
        """Rounds as torchvision's `Resize` and `CenterCrop` do."""
        if not (side := self.resize or self.size):
            return image
        width, height = (int(side * length / min(image.size)) for length in image.size)
        limits.IMAGE_FILE.check(width * height, f"Resized to {width}x{height}, {path}")
        method = Image.Resampling[(self.interpolation or "bilinear").upper()]
        size = self.size or side
        left, top = round((width - size) / 2), round((height - size) / 2)
        return image.resize((width, height), method).crop((left, top, left + size, top + size))


@dataclass(frozen=True)
class Inputs(Framing):
    """What a `Model` expects, as its `inputs` method returns it."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    """With `mean`, the normalisation that the harness puts in front of the built module."""


@dataclass(frozen=True)
class Pictures:
    files: Files
    framing: Framing

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        path, label = self.files[row]
        return self.framing.read(path), label


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            limits.IMAGE_FILE.check(image.width * image.height, path)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise EpsballError(f"{path} cannot be read as an image ({brief(error)}).") from None


def channels_last(shape: tuple[int, ...]) -> bool:
    """Whether a batch of images looks like (n, height, width, channels)."""
    return len(shape) == 4 and shape[3] in (1, 3) and shape[1] not in (1, 3)
