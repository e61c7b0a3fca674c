"""Random starting points that several attacks share."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from epsball import Search, per_row

GUIDES = 500
"""Images from which a search from labels may start towards a target."""


def signs(search: Search, *shape: int) -> Tensor:
    """Random values of -1 and 1."""
    return search.x.new_empty(shape).random_(2, generator=search.generator).mul_(2).sub_(1)


def along(search: Search, direction: Tensor, share: float = 1) -> Tensor:
    """The points at `share` of eps from the clean images along `direction`, cut to the box."""
    scale = share * search.threat.eps / search.threat.norm.measure(direction).clamp_min(1e-12)
    return search.region.project_(torch.addcmul(search.x, per_row(scale, direction), direction))


def on_sphere(search: Search, share: float = 1) -> Tensor:
    """Random points at `share` of eps from the clean images."""
    return along(search, search.threat.norm.sample(search.x, search.generator), share)


def blocks(search: Search, side: int) -> Tensor:
    """Like the images: random signs that are constant over the cells of a `side` by `side` grid."""
    images = as_images(search.x)
    coarse = signs(search, *images.shape[:2], side, side)
    spread: Tensor = interpolate(coarse, size=images.shape[2:])
    return spread.view_as(search.x)


def as_images(batch: Tensor) -> Tensor:
    """A view with the axes (n, channels, height, width), whatever the input's own shape."""
    height = batch.shape[-2] if batch.ndim > 2 else 1
    return batch.view(len(batch), -1, height, batch.shape[-1])
