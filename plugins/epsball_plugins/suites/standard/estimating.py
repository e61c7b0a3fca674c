"""A lens that measures the gradient by finite differences, for a model that gives no other."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from epsball import Threat
from epsball_plugins.attacks.starts import as_images

MOST_PROBES = 3072
"""Larger images are probed in square blocks, to stay within this many queries a gradient."""
STEP_LIMITS = (0.02, 0.1)
"""In pixel units: over several 8-bit levels, and still local."""


class Estimate:
    """Probes an input once for all its classes, however many gradients are then pulled."""

    def __init__(self, threat: Threat, batch: Callable[[Tensor], Tensor]) -> None:
        self._eps, self._order, self._batch = threat.eps, max(1, threat.norm.order), batch

    def __call__(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not x.requires_grad:
            return model(x)
        logits: Tensor = _Measured.apply(x, model(x.detach()), self._jacobian)
        return logits

    def _jacobian(self, x: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The slopes as (n, blocks, classes), and the block of each input value."""
        blocks = _blocks(x)
        count = int(blocks.max()) + 1
        step = min(
            max(self._eps / len(blocks) ** (1 / self._order), STEP_LIMITS[0]), STEP_LIMITS[1]
        )
        slopes = []
        for image, base in zip(x.flatten(1), logits, strict=True):
            # Each block moves towards the middle of the box, where there is room.
            level = image.new_zeros(count).index_put_((blocks,), image - 0.5, accumulate=True)
            moves = torch.where(level < 0, step, -step).to(image.dtype)
            changes = []
            for chosen in torch.arange(count, device=x.device).split(2**22 // len(blocks) + 1):
                probes = (blocks == chosen[:, None]) * moves[chosen, None] + image
                changes.append(self._batch(probes.clamp_(0, 1).view(-1, *x.shape[1:])) - base)
            slopes.append(torch.cat(changes).nan_to_num(0, 0, 0) / moves[:, None])
        return torch.stack(slopes), blocks


def _blocks(x: Tensor) -> Tensor:
    _, channels, height, width = as_images(x.contiguous()).shape
    side = math.ceil(math.sqrt(channels * height * width / MOST_PROBES))
    across, down = math.ceil(width / side), math.ceil(height / side)
    channel, row, column = (torch.arange(n, device=x.device) for n in (channels, height, width))
    return (
        (channel[:, None, None] * down + row[:, None] // side) * across + column // side
    ).flatten()


class _Measured(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, logits: Tensor, jacobian: Any) -> Tensor:
        ctx.shape, (ctx.slopes, ctx.blocks) = x.shape, jacobian(x.detach(), logits)
        return logits.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        by_block = (ctx.slopes @ gradient[..., None])[..., 0]
        return by_block[:, ctx.blocks].view(ctx.shape), None, None
