"""Noise, drawn for each channel of each pixel."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.special import pdtr
from torch import Tensor

from epsball_plugins.corruptions.common import Common, normal, uniform

QUANTILES = 4096


@dataclass(frozen=True)
class GaussianNoise(Common):
    """Adds normal noise."""

    cifar = 0.04, 0.06, 0.08, 0.09, 0.10
    imagenet = 0.08, 0.12, 0.18, 0.26, 0.38

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        return x.add(normal(generator, *x.shape).to(x), alpha=self.at(severity, x))


@dataclass(frozen=True)
class ShotNoise(Common):
    """Poisson noise, as from counting few photons."""

    cifar = 500, 250, 100, 75, 50
    imagenet = 60, 25, 12, 5, 3

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        # One draw a pixel, unlike a rejection sampler, so that no pixel moves another's draws.
        quantile = uniform(generator, *x.shape, high=QUANTILES).to(x.device).int()
        places = quantile.add_((x * 255).round_().clamp_(0, 255).int(), alpha=QUANTILES)
        table = _poisson_quantiles(self.at(severity, x)).to(x)
        return table.index_select(0, places.view(-1)).view_as(x)


@cache
def _poisson_quantiles(photons: int) -> Tensor:
    """For each 8-bit level, evenly spaced quantiles of its count, as a share of white's."""
    below = pdtr(np.arange(photons), np.linspace(0, photons, 256)[:, None])
    chances = (np.arange(QUANTILES) + 0.5) / QUANTILES
    counts = np.concatenate([row.searchsorted(chances) for row in below])
    return torch.from_numpy(counts / photons).float()


@dataclass(frozen=True)
class ImpulseNoise(Common):
    """Salt and pepper: sets a share of the values to 0 or 1."""

    cifar = 0.01, 0.02, 0.03, 0.05, 0.07
    imagenet = 0.03, 0.06, 0.09, 0.17, 0.27

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        # That share of the draws lies beyond 1 or -1, and so pushes its pixel out of the box.
        reach = 1 / (1 - self.at(severity, x))
        return uniform(generator, *x.shape, low=-reach, high=reach).to(x).trunc_().add_(x)
