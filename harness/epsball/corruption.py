"""The base class of corruptions, and the one way that they are called."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from epsball import seeds
from epsball.errors import EpsballError, PluginError, brief
from epsball.options import Options, label

SEVERITIES = (1, 2, 3, 4, 5)
PIECE = 2**19
"""The most values in one call of `apply`, so that its work stays in a cache. It fixes the draws."""
HALF = 0.501
"""Means of pixels often lie halfway between two levels, and must round alike on every machine."""


@dataclass(frozen=True)
class Corruption(Options, ABC):
    """Damages images without looking at a model. Call it as `corruption(x, severity, seed)`."""

    version: ClassVar[int] = 1
    """Raise it whenever the images change."""

    @abstractmethod
    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        """Images like `x`, each made from its own row alone, at a severity from 1 to 5.

        `generator` is on the CPU, so that every device gets the same draws. The result is clipped
        and rounded afterwards.
        """

    def __call__(self, x: Tensor, severity: int, seed: int = 0) -> Tensor:
        """The corrupted images, in [0, 1] and rounded to 8 bits."""
        if severity not in SEVERITIES:
            raise EpsballError(f"A severity is a whole number from 1 to 5, not {severity!r}.")
        if not (isinstance(x, Tensor) and x.ndim == 4 and x.is_floating_point()):
            raise EpsballError("A corruption needs float images as (n, channels, height, width).")
        if not x.numel():
            return x.clone()
        name, level = label(getattr(self, "function", self)), int(severity)
        parts, rows = ("corruption", name, level, int(seed)), max(1, PIECE // x[0].numel())
        generator, made = seeds.portable(*parts), x.new_empty(x.shape)
        try:
            with torch.no_grad(), seeds.forked(x.device, *parts):
                for piece, place in zip(x.split(rows), made.split(rows), strict=True):
                    place.copy_(self._checked(piece, level, generator))
            if made.sum().isnan():
                raise EpsballError("it returned NaN")
        except Exception as error:
            reason = error if isinstance(error, EpsballError) else brief(error)
            raise PluginError(f"The corruption '{name}' failed: {reason}.") from error
        return made

    def _checked(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        given = x.new_empty(x.shape, dtype=torch.promote_types(x.dtype, torch.float32)).copy_(x)
        made = self.apply(given, severity, generator)
        if not (isinstance(made, Tensor) and made.is_floating_point()):
            raise EpsballError("it did not return a float tensor")
        if made.shape != x.shape:
            raise EpsballError(f"it changed the shape {tuple(x.shape)} to {tuple(made.shape)}")
        return (255 * made.to(given)).add_(HALF).floor_().clamp_(0, 255).div_(255)


@dataclass(frozen=True)
class FunctionCorruption(Corruption):
    """A plain function of `(x, severity, generator)`."""

    function: Callable[[Tensor, int, torch.Generator], Tensor] = field(repr=False)

    def apply(self, x: Tensor, severity: int, generator: torch.Generator) -> Tensor:
        return self.function(x, severity, generator)
