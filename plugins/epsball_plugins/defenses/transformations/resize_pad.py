"""Random resizing and padding (Xie et al. 2018)."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from epsball import Positive, Share, Transformation
from epsball_plugins.defenses.transformations.pictures import need_pictures


@dataclass(frozen=True)
class ResizePad(Transformation):
    """Resizes each image at random, and puts it at a random place on black (Xie et al. 2018).

    The canvas is `canvas` times the image's size, and the image fills from `smallest` of its side
    to all of it. The paper's 299 to 331 pixels are `canvas=331/299`, if the model takes that size.
    """

    random: ClassVar[bool] = True
    smallest: Annotated[Share, Field(gt=0)] = 0.9
    canvas: Annotated[Positive, Field(le=4)] = 1

    @property
    def resizes(self) -> bool:  # type: ignore[override]
        return self.canvas != 1

    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        need_pictures(x)
        scale, *places = x.new_empty(3, len(x), 1).uniform_(generator=generator)
        for axis, place in zip((2, 3), places, strict=True):
            old, canvas = x.shape[axis], max(1, round(x.shape[axis] * self.canvas))
            least = max(1, round(canvas * self.smallest))
            side = least + (scale * (canvas - least + 1)).long()
            inside = torch.arange(canvas, device=x.device) - (place * (canvas - side + 1)).long()
            shape = (len(x), 1, -1, 1) if axis == 2 else (len(x), 1, 1, -1)
            nearest = (inside * old // side).clamp(0, old - 1).view(shape)
            x = x.take_along_dim(nearest, axis) * ((inside >= 0) & (inside < side)).view(shape)
        return x
