"""What the common corruptions share: two sets of constants, and draws that suit any device."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from epsball import Corruption

CIFAR_SIDE, IMAGENET_SIDE = 32, 224


@dataclass(frozen=True)
class Common(Corruption):
    """A corruption with the constants of CIFAR-10-C, and those of ImageNet-C."""

    cifar: ClassVar[Any]
    imagenet: ClassVar[Any]
    """Each has one entry for each severity."""

    constants: Literal["cifar", "imagenet"] | None = None
    """By default CIFAR's while the shorter side has at most 32 pixels."""

    def small(self, x: Tensor) -> bool:
        return self.constants == "cifar" if self.constants else min(x.shape[2:]) <= CIFAR_SIDE

    def at(self, severity: int, x: Tensor) -> Any:
        return (self.cifar if self.small(x) else self.imagenet)[severity - 1]


def uniform(generator: torch.Generator, *shape: int, low: float = 0, high: float = 1) -> Tensor:
    draws = torch.empty(shape, dtype=torch.float32, device=generator.device)
    return draws.uniform_(low, high, generator=generator)


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32, device=generator.device)


def grey(x: Tensor) -> Tensor:
    """The luma of RGB images. Any other channel is a grey picture already."""
    if x.shape[1] != 3:
        return x
    return (0.299 * x[:, :1]).add_(x[:, 1:2], alpha=0.587).add_(x[:, 2:], alpha=0.114)
