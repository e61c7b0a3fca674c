"""Low contrast, warping and low resolution."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample

from epsball_plugins.corruptions.common import CIFAR_SIDE, IMAGENET_SIDE, Common, uniform
from epsball_plugins.corruptions.filters import gaussian, separably


@dataclass(frozen=True)
class Contrast(Common):
    """Draws each channel towards its mean."""

    cifar = 0.75, 0.5, 0.4, 0.3, 0.15
    imagenet = 0.4, 0.3, 0.2, 0.1, 0.05

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        kept: float = self.at(severity, x)
        return (kept * x).add_(x.mean((2, 3), keepdim=True), alpha=1 - kept)


@dataclass(frozen=True)
class ElasticTransform(Common):
    """A random affine map, and then a smooth random displacement of each pixel."""

    # The displacement's size and smoothness, and the affine jitter, in pixels at the usual side.
    cifar = 32 * np.array(
        [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)]
    )
    imagenet = 244 * np.array(  # The benchmark was made with 244, not 224.
        [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]
    )

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        n, _, height, width = x.shape
        scale = min(height, width) / (CIFAR_SIDE if self.small(x) else IMAGENET_SIDE)
        size, sigma, jitter = map(float, scale * self.at(severity, x))
        # Each pixel's column and row, and a 1.
        places = torch.from_numpy(np.indices((height, width))).flip(0).to(x)
        homogeneous = torch.cat([places, torch.ones_like(places[:1])]).flatten(1)
        sources = _affine(x, jitter, generator).to(x) @ homogeneous
        sides = x.new_tensor([width, height]).view(2, 1, 1)
        grid = sources.view(n, 2, height, width) * (2 / (sides - 1).clamp_min(1)) - 1
        warped = grid_sample(x, grid.permute(0, 2, 3, 1), "bilinear", "reflection", True)
        if not size:
            return warped
        noise = uniform(generator, n, 2, height, width, low=-size, high=size).to(x)
        moves = separably(noise, partial(gaussian, sigma=sigma, mode="reflect", truncate=3))
        grid = moves.add_(places + 0.5).mul_(2 / sides).sub_(1)
        return grid_sample(warped, grid.permute(0, 2, 3, 1), "bilinear", "reflection", False)


def _affine(x: Tensor, jitter: float, generator: torch.Generator) -> Tensor:
    """For each image, the map back from three corners of a central square, each moved at random."""
    n, _, height, width = x.shape
    moves = uniform(generator, n, 3, 2, low=-jitter, high=jitter).double()
    square = max(1, min(height, width) // 3) * moves.new_tensor([[1, 1], [1, -1], [-1, -1]])
    corners = square + moves.new_tensor([width // 2, height // 2])
    moved = torch.cat([corners + moves, moves.new_ones(n, 3, 1)], 2)
    solved: Tensor = torch.linalg.solve(moved, corners.expand(n, 3, 2))
    return solved.mT


@dataclass(frozen=True)
class Pixelate(Common):
    """Shrinks the image and enlarges it again, with a box filter."""

    cifar = 0.95, 0.9, 0.85, 0.75, 0.65
    imagenet = 0.6, 0.5, 0.4, 0.3, 0.25

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        scale = self.at(severity, x)
        rows, columns = (_boxes(side, scale)[1].to(x.device) for side in x.shape[2:])
        small = separably(x, lambda side: _boxes(side, scale)[0])
        return small.gather(3, columns.expand(*small.shape[:3], -1)).index_select(2, rows)


@lru_cache(maxsize=16)
def _boxes(side: int, scale: float) -> tuple[Tensor, Tensor]:
    """The matrix by which Pillow shrinks a line, and the pixel that it enlarges each one from."""

    def matrix(before: int, after: int) -> Tensor:
        identity = Image.fromarray(np.eye(before, dtype=np.float32))
        return torch.from_numpy(np.array(identity.resize((before, after), Image.Resampling.BOX)))

    small = max(1, int(side * scale))
    return matrix(side, small), matrix(small, side).argmax(1)
