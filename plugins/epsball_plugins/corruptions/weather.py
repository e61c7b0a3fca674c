"""Snow, frost, fog and daylight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball_plugins.corruptions import ice
from epsball_plugins.corruptions.common import Common, grey, normal, uniform
from epsball_plugins.corruptions.filters import streaked, zoomed

CIFAR_ICE_STEP = 5
"""CIFAR-10-C shrinks its ice by this factor."""


@dataclass(frozen=True)
class Snow(Common):
    """Whitens the image, and adds two layers of falling flakes."""

    # The flakes' mean, deviation, size and threshold; their blur; and the share left unwhitened.
    cifar = (
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    )
    imagenet = (
        (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
        (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
        (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
        (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
    )

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        mean, deviation, size, threshold, radius, sigma, kept = self.at(severity, x)
        field = zoomed(mean + deviation * normal(generator, len(x), 1, *x.shape[2:]).to(x), size)
        flakes = streaked(field.clamp_max(1) * (field >= threshold), radius, sigma, -90, generator)
        whitened = torch.maximum(x, 1.5 * grey(x) + 0.5).lerp_(x, float(kept))
        return whitened.add_(flakes + flakes.flip(2, 3))


@dataclass(frozen=True)
class Frost(Common):
    """Blends in a sheet of ice, which is generated and not one of the benchmark's photographs."""

    # The weights of the image and of the ice.
    cifar = (1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)
    imagenet = (1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        image_weight, ice_weight = self.at(severity, x)
        look, *corner = uniform(generator, 3, len(x), 1).to(x.device)
        step = CIFAR_ICE_STEP if self.small(x) else 1
        rows, columns = (
            ((start * ice.SIDE).long() + step * torch.arange(side, device=x.device)) % ice.SIDE
            for start, side in zip(corner, x.shape[2:], strict=True)
        )
        texture = ice.sheet().to(x)[rows[:, None, :, None], columns[:, None, None, :]]
        looks = x.new_tensor(ice.LOOKS)[(look[:, 0] * len(ice.LOOKS)).long(), :, None, None]
        tint = looks[:, :3] if x.shape[1] == 3 else grey(looks[:, :3])
        frost = (tint + looks[:, 3:] * texture).clamp_(0, 1)
        return (image_weight * x).add_(frost, alpha=ice_weight)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Fog(Common):
    """Adds a diamond-square fractal, and scales the sum back to the image's range."""

    # The fog's weight, and how fast its detail fades.
    cifar = (0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)
    imagenet = (1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        weight, decay = self.at(severity, x)
        fog = _plasma(x, decay, generator)[:, None, : x.shape[2], : x.shape[3]]
        top = x.amax((1, 2, 3), keepdim=True)
        return x.add(fog, alpha=weight).mul_(top / (top + weight))


def _plasma(x: Tensor, decay: float, generator: torch.Generator) -> Tensor:
    """A fractal in [0, 1] for each image, on a torus that doubles until it covers the image."""
    corners, roughness = x.new_zeros(len(x), 1, 1), 1.0
    while corners.shape[1] < max(2, *x.shape[2:]):
        noise = uniform(generator, 3, *corners.shape, low=-roughness, high=roughness).to(x)
        down, across = corners + corners.roll(-1, 1), corners + corners.roll(-1, 2)
        centres = noise[0].add_(down + down.roll(-1, 2), alpha=0.25)
        finer = x.new_empty(len(x), 2 * corners.shape[1], 2 * corners.shape[2])
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = corners, centres
        finer[:, ::2, 1::2] = noise[1].add_(across + centres + centres.roll(1, 1), alpha=0.25)
        finer[:, 1::2, ::2] = noise[2].add_(down + centres + centres.roll(1, 2), alpha=0.25)
        corners, roughness = finer, roughness / decay**2
    corners -= corners.amin((1, 2), keepdim=True)
    return corners.div_(corners.amax((1, 2), keepdim=True))


@dataclass(frozen=True)
class Brightness(Common):
    """Raises the value in HSV, and keeps the hue and the saturation."""

    cifar = 0.05, 0.1, 0.15, 0.2, 0.3
    imagenet = 0.1, 0.2, 0.3, 0.4, 0.5

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        value = x.amax(1, keepdim=True) if x.shape[1] == 3 else x
        raised = value.add(self.at(severity, x)).clamp_max_(1)
        return (x - value).mul_(raised / value.clamp_min(1e-12)).add_(raised)
