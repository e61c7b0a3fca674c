"""JPEG compression (Dziugaite et al. 2016; Guo et al. 2018), through libjpeg-turbo."""

import io
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from simplejpeg import decode_jpeg
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from epsball import Transformation
from epsball_plugins.defenses.transformations.pictures import need_pictures

LUMA = 0.299, 0.587, 0.114


@dataclass(frozen=True)
class JPEG(Transformation):
    """Rounds to 8 bits, encodes as JPEG and decodes (Guo et al. 2018).

    Three channels are RGB, with colour at half resolution. Any others are each a grey picture.
    """

    quality: Annotated[int, Field(ge=1, le=100)] = 75

    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        need_pictures(x)
        colour = x.shape[1] == 3
        levels = (x * 255).round_().byte()
        levels = levels.permute(0, 2, 3, 1) if colour else levels.flatten(0, 1)
        pictures = np.ascontiguousarray(levels.cpu().numpy())
        for picture in pictures:
            Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=self.quality)
            # The same pixels as Pillow's decoder gives, in a fifth of its time on a small image.
            decode_jpeg(file.getbuffer(), "RGB" if colour else "GRAY", buffer=picture)
        decoded = torch.from_numpy(pictures).to(x.device)
        decoded = decoded.permute(0, 3, 1, 2) if colour else decoded.view(x.shape)
        return torch.empty_like(x).copy_(decoded).div_(255)

    def stand_in(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """The linear part of the codec, which keeps colour only at half resolution."""
        if x.shape[1] != 3:
            return x
        luma = (x * x.new_tensor(LUMA).view(3, 1, 1)).sum(1, keepdim=True)
        colour = interpolate(avg_pool2d(x - luma, 2, ceil_mode=True), scale_factor=2)
        return luma + colour[..., : x.shape[2], : x.shape[3]]
