"""Spectral normalisation."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn

from epsball import Batch, Positive
from epsball_plugins.defenses.weights import Constraint, Layer

FIRST_ITERATIONS = 20


def _without_bias(layer: Layer, x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T if isinstance(layer, nn.Linear) else layer._conv_forward(x, weight, None)


class _Direction(nn.Module):
    """The input that one layer stretches most, as power iteration has it so far."""

    vector: Tensor
    slope: Tensor
    """The gradient of that stretch with respect to the weight."""

    def __init__(self, like: Tensor, layer: Layer) -> None:
        super().__init__()
        self.register_buffer("vector", like.new_empty(like.shape).normal_())
        self.register_buffer("slope", torch.zeros_like(layer.weight))

    def iterate(self, layer: Layer) -> Tensor:
        """One power iteration on the layer itself, not on its reshaped kernel. Returns the norm."""
        weight = layer.weight.detach().requires_grad_()
        vector = (self.vector / self.vector.norm()).requires_grad_()
        with torch.enable_grad():
            stretch: Tensor = _without_bias(layer, vector, weight).norm()
        following, slope = torch.autograd.grad(stretch, (vector, weight))
        self.slope.copy_(slope)
        # A layer of zeros has no direction, and no norm to divide by.
        self.vector.copy_(torch.where(stretch > 0, following, self.vector))
        return stretch.detach().clamp_min(1e-12)


@dataclass(frozen=True)
class SpectralNorm(Constraint):
    """Divides each layer by its operator norm, and scales it to `bound` (Miyato et al. 2018).

    The stored weights are the divided ones, so the trained model needs no special layer.
    """

    bound: Positive = 1

    @torch.no_grad()
    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> nn.Module:
        found: dict[nn.Module, _Direction] = {}

        def start(layer: Layer, inputs: tuple[Tensor, ...]) -> None:
            found[layer] = _Direction(inputs[0], layer)
            norms = [found[layer].iterate(layer) for _ in range(FIRST_ITERATIONS)]
            layer.weight.mul_(self.bound / norms[-1])

        with ExitStack() as stack:
            for layer in self.layers(model):
                stack.enter_context(layer.register_forward_pre_hook(start))
            model(x[:1])
        places = enumerate(model.modules())
        return nn.ModuleDict({str(place): found[m] for place, m in places if m in found})

    @contextmanager
    def around_update(self, batch: Batch) -> Iterator[None]:
        """Differentiates through the division, which cancels any gain from a larger weight."""

        def divided(weight: Tensor, slope: Tensor, gradient: Tensor) -> Tensor:
            return gradient - (gradient * weight).sum() / self.bound * slope

        with ExitStack() as stack:
            for layer, direction in self._pairs(batch):
                hook = partial(divided, layer.weight.detach(), direction.slope)
                stack.enter_context(layer.weight.register_hook(hook))
            yield

    def after_update(self, batch: Batch) -> None:
        for layer, direction in self._pairs(batch):
            layer.weight.mul_(self.bound / direction.iterate(layer))

    def _pairs(self, batch: Batch) -> list[tuple[Layer, _Direction]]:
        modules = list(batch.model.modules())
        directions = batch.kept[type(self).__name__].named_children()
        return [(cast(Layer, modules[int(place)]), cast(_Direction, d)) for place, d in directions]
