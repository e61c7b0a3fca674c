"""Random changes of geometry and colour, drawn for each image and applied to the batch at once."""

import math

import torch
from torch import Tensor, nn

ASPECT = 4 / 3
"""The most that a crop's one side is longer than its other."""
JITTERED, GREYED = 0.8, 0.2
"""The shares of images whose colours are changed and removed, as in SimCLR (Chen et al. 2020)."""


def augment(
    x: Tensor,
    generator: torch.Generator,
    *,
    shift: int = 0,
    flip: bool = False,
    cutout: int = 0,
    crop: float = 0,
    rotate: float = 0,
    jitter: float = 0,
) -> Tensor:
    """A random view of each image.

    Args:
        shift: The most pixels to move it by.
        flip: Whether to mirror half of the images.
        cutout: The side of a square to black out.
        crop: The largest share of the area to cut away. The rest is stretched to the full size.
        rotate: The most degrees to turn it by.
        jitter: The strength of changes in brightness, contrast, saturation and hue.
    """
    if crop or rotate:
        x = _warp(x, generator, crop, rotate)
    if jitter:
        x = _recolour(x, generator, jitter)
    return _move(x, generator, shift, flip, cutout) if shift or flip or cutout else x


def _move(x: Tensor, generator: torch.Generator, shift: int, flip: bool, cutout: int) -> Tensor:
    n, channels, height, width = x.shape
    rows = torch.arange(height, device=x.device).view(1, 1, -1, 1)
    columns = torch.arange(width, device=x.device).view(1, 1, 1, -1)

    def draw(choices: int) -> Tensor:
        return torch.randint(choices, (n, 1, 1, 1), generator=generator, device=x.device)

    if shift:
        x = nn.functional.pad(x, [shift] * 4)
        x = x.gather(2, (rows + draw(2 * shift + 1)).expand(n, channels, -1, x.shape[3]))
        x = x.gather(3, (columns + draw(2 * shift + 1)).expand(n, channels, height, -1))
    if flip:
        x = torch.where(draw(2).bool(), x.flip(3), x)
    if cutout:
        down, across = rows - draw(height) + cutout // 2, columns - draw(width) + cutout // 2
        x = x.masked_fill((down >= 0) & (down < cutout) & (across >= 0) & (across < cutout), 0)
    return x


def _warp(x: Tensor, generator: torch.Generator, crop: float, rotate: float) -> Tensor:
    size, shape, across, down, turn = x.new_empty(5, len(x)).uniform_(-1, 1, generator=generator)
    area, aspect = 1 - crop * size.abs(), ASPECT ** (shape * bool(crop))
    wide, tall = (area * aspect).sqrt().clamp_max(1), (area / aspect).sqrt().clamp_max(1)
    angle, oblong = turn * math.radians(rotate), x.shape[2] / x.shape[3]
    matrix = (
        *(wide * angle.cos(), -tall * angle.sin() * oblong, across * (1 - wide)),
        *(wide * angle.sin() / oblong, tall * angle.cos(), down * (1 - tall)),
    )
    grid = nn.functional.affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), list(x.shape), False)
    return nn.functional.grid_sample(x, grid, padding_mode="border", align_corners=False).clamp(
        0, 1
    )


def _recolour(x: Tensor, generator: torch.Generator, jitter: float) -> Tensor:
    draws = x.new_empty(6, len(x), 1, 1, 1).uniform_(generator=generator)
    brightness, contrast, saturation, hue = jitter * (2 * draws[:4] - 1) * (draws[4] < JITTERED)
    x = x * (1 + brightness)
    x = x + contrast * (x - x.mean((1, 2, 3), keepdim=True))
    grey = x.mean(1, keepdim=True)
    colour = x - grey
    if x.shape[1] == 3:
        # A turn about the grey axis, by up to a quarter of the circle at full strength.
        angle, sideways = hue * math.pi / 2, (colour.roll(1, 1) - colour.roll(-1, 1)) / math.sqrt(3)
        colour = colour * angle.cos() + sideways * angle.sin()
    return torch.clamp(grey + colour * (1 + saturation) * (draws[5] >= GREYED), 0, 1)
