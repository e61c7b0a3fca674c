"""Four kinds of blur."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from epsball_plugins.corruptions.common import Common, uniform
from epsball_plugins.corruptions.filters import gaussian, separably, smeared, streaked, zoomed

DOUBLINGS = 5
"""Follows a chain of 32 copies. A longer one starts at fewer than one pixel in 10^11."""


@dataclass(frozen=True)
class DefocusBlur(Common):
    """Averages over a disc, as a lens that is out of focus does."""

    # The disc's radius, and the Gaussian that softens its edge.
    cifar = (0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)
    imagenet = (3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        radius, sigma = self.at(severity, x)
        half = max(8, int(radius))
        disc = (np.mgrid[-half : half + 1, -half : half + 1] ** 2).sum(0) <= radius**2
        kernel = gaussian_filter(disc / disc.sum(), sigma, mode="mirror", radius=1 + (radius > 8))
        taps = np.nonzero(kernel > 1e-9)
        offsets = torch.from_numpy(np.stack(taps) - half)[:, None]
        return smeared(x, offsets, torch.from_numpy(kernel[taps]), "reflect")


@dataclass(frozen=True)
class GlassBlur(Common):
    """Replaces each pixel by a random neighbour, between two blurs, as frosted glass does."""

    # The blur, the furthest neighbour, and the number of passes.
    cifar = (0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)
    imagenet = (0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        sigma, reach, passes = self.at(severity, x)
        blur = partial(gaussian, sigma=sigma, mode="nearest", truncate=4)
        pixels = separably(x, blur).flatten(2)
        for _ in range(passes if min(x.shape[2:]) > 2 * reach else 0):
            pixels = pixels.gather(2, _sources(x, reach, generator)[:, None].expand_as(pixels))
        return separably(pixels.view_as(x), blur)


def _sources(x: Tensor, reach: int, generator: torch.Generator) -> Tensor:
    """Where each pixel comes from, after a pass that goes backwards from the last one.

    The published loop says that it swaps two pixels, but on colour images it copies one onto the
    other. A later neighbour has been replaced already, so copies form chains, which pointer
    doubling follows for all pixels at once.
    """
    n, _, height, width = x.shape
    draws = uniform(generator, n, height - 2 * reach, width - 2 * reach, 2, high=2 * reach)
    across, down = (draws.to(x.device).floor_() - reach).unbind(3)
    steps = x.new_zeros(n, height, width, dtype=torch.long)
    rows, columns = (slice(reach + 1, side - reach + 1) for side in (height, width))
    steps[:, rows, columns] = across.add(down, alpha=width).flip(1, 2)
    steps, own = steps.flatten(1), torch.arange(height * width, device=x.device)
    if reach == 1:  # No neighbour is a later one.
        return steps + own
    last = steps.clamp_min(0) + own
    for _ in range(DOUBLINGS):
        last = last.gather(1, last)
    return (steps + own).gather(1, last)


@dataclass(frozen=True)
class MotionBlur(Common):
    """Smears along a line, as a moving camera does."""

    # The radius, and the Gaussian's width.
    cifar = (6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)
    imagenet = (10, 3), (15, 5), (15, 8), (15, 12), (20, 15)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        radius, sigma = self.at(severity, x)
        return streaked(x, radius, sigma, 0, generator)


@dataclass(frozen=True)
class ZoomBlur(Common):
    """Averages enlargements of the image, as a camera that moves forward does."""

    # The end and the step of the range of factors.
    cifar = (1.06, 0.01), (1.11, 0.01), (1.16, 0.01), (1.21, 0.01), (1.26, 0.01)
    imagenet = (1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        end, step = self.at(severity, x)
        factors = np.arange(1, end, step)
        # As one image with the whole batch innermost, interpolation is vectorised.
        planes = x.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
        total = 2 * planes
        for factor in factors[1:]:
            total += zoomed(planes, float(factor))
        return total.div_(len(factors) + 1).contiguous().view_as(x)
