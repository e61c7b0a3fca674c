"""Random patterns for probing a model. Each is a flat row with the size of an image."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from epsball import Search
from epsball_plugins.attacks.starts import as_images, signs


def cell_sides(search: Search) -> list[int]:
    """Sides of square cells, from those that cut the image in about six down to one pixel."""
    side = min(as_images(search.x).shape[2:])
    return [2**power for power in reversed(range(max(1, side // 6).bit_length()))]


def grid(search: Search, cell: int) -> torch.Size:
    channels, *sides = as_images(search.x).shape[1:]
    return torch.Size([channels, *(math.ceil(side / cell) for side in sides)])


def cell_signs(search: Search, count: int, cell: int) -> Tensor:
    """Random signs that are constant over each cell."""
    coarse = signs(search, count, *grid(search, cell))
    return (interpolate(coarse, as_images(search.x).shape[2:]) if cell > 1 else coarse).flatten(1)


def windows(search: Search, count: int) -> Tensor:
    """Random squares of up to a quarter of the side, with a random sign in each channel."""
    channels, *sides = as_images(search.x).shape[1:]
    size, *places = search.x.new_empty(3, count, 1).uniform_(generator=search.generator)
    half = (1 + size * min(sides) / 4) / 2
    down, across = (
        (torch.arange(side, device=half.device) + 0.5 - place * side).abs() <= half
        for side, place in zip(sides, places, strict=True)
    )
    inside: Tensor = down[:, None, :, None] & across[:, None, None]
    return (inside * signs(search, count, channels, 1, 1)).flatten(1)
