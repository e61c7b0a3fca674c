"""Constraints on the weights of linear and convolutional layers. Each joins any loss."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from epsball import Batch, EpsballError, Positive, TrainingDefense

Layer = nn.Linear | nn.Conv2d


def _layers(model: nn.Module) -> list[Layer]:
    """The layers whose weights are being trained."""
    return [m for m in model.modules() if isinstance(m, Layer) and m.weight.requires_grad]


@dataclass(frozen=True)
class Constraint(TrainingDefense):
    """A defense that sets weights and has no loss of its own."""

    select = "clean"

    def layers(self, model: nn.Module) -> list[Layer]:
        layers = _layers(model)
        if not layers or not all(isinstance(layer.weight, nn.Parameter) for layer in layers):
            raise EpsballError(
                "A weight constraint needs nn.Linear or nn.Conv2d layers, with plain weights."
            )
        return layers


@dataclass(frozen=True)
class OrthogonalInit(Constraint):
    """Starts the stage from random orthogonal weights times `gain` (Saxe et al. 2014)."""

    gain: Positive = 1

    @torch.no_grad()
    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> None:
        for layer in self.layers(model):
            fresh = layer.weight.new_empty(layer.weight.shape)
            layer.weight.copy_(nn.init.orthogonal_(fresh, self.gain))


@dataclass(frozen=True)
class Parseval(Constraint):
    """Keeps each layer near a tight frame, whose operator norm is at most 1 (Cisse et al. 2017).

    The stage starts from the nearest such weights, and `beta` is the pull back after each update.
    """

    beta: Annotated[Positive, Field(le=0.5)] = 3e-4

    @torch.no_grad()
    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> None:
        for layer in self.layers(model):
            left, _, right = torch.linalg.svd(_frames(layer), full_matrices=False)
            _set_frames(layer, left @ right)

    def after_update(self, batch: Batch) -> None:
        for layer in _layers(batch.model):
            w = _frames(layer)
            cubed = (w @ w.mT) @ w if w.shape[1] <= w.shape[2] else w @ (w.mT @ w)
            _set_frames(layer, w.lerp(cubed, -self.beta))


def _frames(layer: Layer) -> Tensor:
    """A matrix for each group of the layer. Their largest norm bounds the layer's."""
    weight = layer.weight.flatten(1).unflatten(0, (getattr(layer, "groups", 1), -1))
    return torch.mul(weight, math.sqrt(_overlap(layer)))


def _set_frames(layer: Layer, frames: Tensor) -> None:
    layer.weight.copy_(frames.reshape(layer.weight.shape) / math.sqrt(_overlap(layer)))


def _overlap(layer: Layer) -> int:
    """The most windows of the layer that one pixel falls in."""
    if isinstance(layer, nn.Linear):
        return 1
    axes = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    return math.prod(math.ceil(size * math.gcd(step, gap) / step) for size, step, gap in axes)
