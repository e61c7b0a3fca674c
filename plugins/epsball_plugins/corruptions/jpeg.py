"""The lossy steps of libjpeg, on a whole batch and on any device."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image, JpegImagePlugin
from scipy.fft import dct
from torch import Tensor
from torch.nn.functional import interpolate, pad

from epsball_plugins.corruptions.common import Common, grey

BLOCK = 8
BLUE, RED = 1.772, 1.402
"""How much of its difference from the luma one unit of chroma is."""
NUDGE = 2e-3
"""Breaks exact ties as libjpeg does, whichever way this machine's sums have rounded."""


@dataclass(frozen=True)
class JpegCompression(Common):
    """JPEG at a low quality, with colour at half resolution."""

    cifar = 80, 65, 58, 50, 40
    imagenet = 25, 18, 15, 10, 7

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        luma_steps, chroma_steps = _steps(self.at(severity, x)).to(x)
        levels = (x * 255).round_().sub_(128)
        exact_luma = grey(levels)
        luma = _coded(_whole(exact_luma.clone()), luma_steps)
        if x.shape[1] != 3:
            return luma.add(128).div_(255)
        gains = x.new_tensor([RED, BLUE]).view(2, 1, 1)
        chroma = _whole((levels[:, ::2] - exact_luma).div_(gains) - 2 * NUDGE)
        halved = _coded(_halved(chroma), chroma_steps)[..., : (x.shape[3] + 1) // 2]
        chroma = interpolate(halved, scale_factor=2, mode="bilinear")
        chroma = chroma[:, :, : x.shape[2], : x.shape[3]]
        odd = torch.arange(x.shape[3], device=x.device) % 2
        red, blue = _whole(chroma - odd / 16).mul_(gains).split(1, 1)
        green = red.mul(-0.299 / 0.587).sub_(blue, alpha=0.114 / 0.587)
        return torch.cat([red, green, blue], 1).add_(luma + 128).div_(255)


@cache
def _steps(quality: int) -> Tensor:
    """The quantisation tables of luma and chroma, from a file that Pillow writes."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG", quality=quality)
    file.seek(0)
    tables = JpegImagePlugin.JpegImageFile(file).quantization
    return torch.from_numpy(np.array([tables[0], tables[1]]))


def _whole(values: Tensor) -> Tensor:
    return values.add_(0.5 + NUDGE).floor_()


def _filled(x: Tensor, height: int, width: int) -> Tensor:
    """`x` with its last row and column repeated up to whole blocks of this size."""
    down, across = -x.shape[2] % height, -x.shape[3] % width
    return pad(x, [0, across, 0, down], "replicate") if down or across else x


def _halved(chroma: Tensor) -> Tensor:
    """Means of four pixels, whose halves go down and up by turns."""
    filled = _filled(chroma, 2, 2 * BLOCK)
    rows = filled[:, :, ::2] + filled[:, :, 1::2]
    bias = 1 + torch.arange(rows.shape[3] // 2, device=rows.device) % 2
    return (rows[..., ::2] + rows[..., 1::2]).add_(bias).div_(4).floor_()


def _coded(planes: Tensor, steps: Tensor) -> Tensor:
    """Rounds the cosine transform of each block to multiples of `steps`."""
    line = torch.from_numpy(dct(np.eye(BLOCK), norm="ortho"))
    basis, filled = torch.kron(line, line).to(planes), _filled(planes, BLOCK, BLOCK)
    blocks = filled.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK)).transpose(3, 4)
    # libjpeg keeps eighths, and rounds halves away from zero.
    eighths = (blocks.reshape(-1, BLOCK**2) @ (8 * basis)).round_()
    kept = eighths.mul_((1 + 1e-5) / (8 * steps)).round_().mul_(steps)
    decoded = _whole(kept @ basis.T).clamp_(-128, 127).view(blocks.shape).transpose(3, 4)
    return decoded.reshape(filled.shape)[:, :, : planes.shape[2], : planes.shape[3]]
