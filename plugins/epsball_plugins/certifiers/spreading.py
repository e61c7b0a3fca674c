"""Transposed convolutions as matrix products, which in float64 are several times faster."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Size, Tensor
from torch.nn.functional import conv_transpose2d, pad

from epsball_plugins.certifiers.graph.affine import Convolution

MATRIX_VALUES = 2**15
"""Up to this size, the whole map from one window to the next is held as a matrix."""


def spreader(conv: Convolution, shape: Size) -> Callable[[Tensor], Tensor]:
    """The transpose of `conv` for rows of `shape`, with none of the padding cut off."""

    def plain(values: Tensor) -> Tensor:
        geometry = conv.stride, 0, 0, conv.groups, conv.dilation
        return conv_transpose2d(values, conv.weight, None, *geometry)

    sides = zip(shape[1:], conv.stride, conv.span, strict=True)
    after = Size([(side - 1) * stride + span for side, stride, span in sides])
    channels, count = conv.weight.shape[1] * conv.groups, shape.numel()
    if conv.groups == 1 and conv.dilation == (1, 1):
        one_pixel = shape[1:].numel() == 1
        if not one_pixel and count * channels * after.numel() > MATRIX_VALUES:
            return partial(_by_phases, _phases(conv), after)
        eye = torch.eye(count, dtype=conv.weight.dtype, device=conv.weight.device)
        matrix = plain(eye.view(count, *shape[1:], -1).permute(0, 3, 1, 2))
        return partial(_by_matrix, matrix.permute(0, 2, 3, 1).flatten(1), after)
    return lambda values: plain(values).contiguous(memory_format=torch.channels_last)


def _by_matrix(matrix: Tensor, after: Size, values: Tensor) -> Tensor:
    product = values.permute(0, 2, 3, 1).flatten(1) @ matrix
    return product.view(len(product), *after, -1).permute(0, 3, 1, 2)


def _phases(conv: Convolution) -> Tensor:
    """The kernel by (tap down, tap across, output channel, phase down, phase across, channel)."""
    (down, across), (height, width) = conv.stride, conv.span
    whole = pad(conv.weight, (0, -width % across, 0, -height % down))
    split: Tensor = whole.unflatten(3, (-1, across)).unflatten(2, (-1, down))
    return split.permute(2, 4, 0, 3, 5, 1).flip(0, 1).contiguous()


def _by_phases(phases: Tensor, after: Size, values: Tensor) -> Tensor:
    """Each position within a stride is an ordinary convolution of the rows."""
    down, across = phases.shape[:2]
    padded = pad(values.permute(0, 2, 3, 1), (0, 0, across - 1, across - 1, down - 1, down - 1))
    taps = padded.unfold(1, down, 1).unfold(2, across, 1).permute(0, 1, 2, 4, 5, 3)
    product = taps.flatten(3) @ phases.flatten(3).flatten(0, 2)
    pixels: Tensor = (
        product.unflatten(3, phases.shape[3:]).transpose(2, 3).flatten(3, 4).flatten(1, 2)
    )
    return pixels[:, : after[0], : after[1]].contiguous().permute(0, 3, 1, 2)
