"""Linear filters over a whole batch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn.functional import interpolate, pad

from epsball_plugins.corruptions.common import uniform

Border = Literal["replicate", "reflect"]
FAINTEST_TAP = 1e-6


def separably(x: Tensor, matrix: Callable[[int], Tensor]) -> Tensor:
    """A filter along both axes, given as its matrix for a line of some length."""
    down, across = (matrix(side).to(x) for side in x.shape[2:])
    return down @ (x @ across.T)


@lru_cache(maxsize=32)
def gaussian(
    side: int, sigma: float, mode: Literal["nearest", "reflect"], truncate: float
) -> Tensor:
    """The matrix of SciPy's Gaussian filter."""
    return torch.from_numpy(gaussian_filter1d(np.eye(side), sigma, 0, mode=mode, truncate=truncate))


def _padded(x: Tensor, widths: list[int], border: Border) -> Tensor:
    """As torch's `pad`, but a reflection may reach further than the image is long."""
    if border == "replicate" or max(widths) < min(x.shape[2:]):
        return pad(x, widths, border)
    for axis, (before, after) in ((3, widths[:2]), (2, widths[2:])):
        places = np.pad(np.arange(x.shape[axis]), (before, after), "reflect")
        x = x.index_select(axis, torch.from_numpy(places).to(x.device))
    return x


def smeared(x: Tensor, offsets: Tensor, weights: Tensor, border: Border) -> Tensor:
    """The weighted sum of the pixels at some offsets from each one, through the FFT.

    `offsets` has the shape (2, images or 1, taps): down, then across.
    """
    widths: list[int] = []
    for side, reach in zip(x.shape[2:], offsets, strict=True):
        before, after = max(0, -int(reach.min())), max(0, int(reach.max()))
        widths[:0] = before, next_fast_len(before + side + after, real=True) - side - before
    padded = _padded(x, widths, border)
    height, width = padded.shape[2:]
    taps = (-offsets[0] % height * width + -offsets[1] % width).to(x.device)
    kernel = x.new_zeros(len(taps), height * width)
    kernel.scatter_add_(1, taps, weights.to(x).expand_as(taps))
    spectrum = torch.fft.rfft2(padded).mul_(torch.fft.rfft2(kernel.view(-1, 1, height, width)))
    made: Tensor = torch.fft.irfft2(spectrum, (height, width))
    return made.narrow(2, widths[2], x.shape[2]).narrow(3, widths[0], x.shape[3])


def streaked(
    x: Tensor, radius: int, sigma: float, heading: float, generator: torch.Generator
) -> Tensor:
    """ImageMagick's motion blur: half a Gaussian along a line, within 45 degrees of `heading`."""
    angle = uniform(generator, len(x), 1, low=heading - 45, high=heading + 45).double().deg2rad()
    weights = (-0.5 * (torch.arange(2 * radius + 1, device=angle.device) / sigma) ** 2).softmax(0)
    (steps,) = (weights > FAINTEST_TAP).nonzero().T
    offsets = (torch.stack([angle.sin(), angle.cos()]) * steps - 0.5).ceil().long()
    return smeared(x, offsets, weights[steps], "replicate")


def zoomed(x: Tensor, factor: float) -> Tensor:
    """The middle of each image, enlarged bilinearly to the image's own size."""
    sides = x.shape[2:]
    kept = [int(np.ceil(side / factor)) for side in sides]
    larger = [max(side, round(part * factor)) for side, part in zip(sides, kept, strict=True)]
    made = interpolate(_middle(x, *kept), larger, mode="bilinear", align_corners=True)
    return _middle(made, *sides)


def _middle(x: Tensor, height: int, width: int) -> Tensor:
    top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
    return x[:, :, top : top + height, left : left + width]
