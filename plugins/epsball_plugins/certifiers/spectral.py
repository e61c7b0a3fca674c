"""True upper bounds on the L2 operator norms of affine operations."""

import torch
from torch import Size, Tensor
from torch.linalg import eigvalsh

from epsball_plugins.certifiers.graph.affine import Affine, Convolution, Linear
from epsball_plugins.certifiers.graph.nonlinear import OWN_ROUNDING


def operator_norm(operation: Affine, ones: Tensor) -> float:
    """`ones` is one input, full of ones."""
    bound = absolute_norm(operation, ones)
    if isinstance(operation, Convolution):
        bound = min(bound, _convolution_norm(operation, ones.shape[2:]))
    elif isinstance(operation, Linear):
        bound = min(bound, _largest_singular_value(operation.weight))
    return bound * (1 + OWN_ROUNDING)


def absolute_norm(operation: Affine, ones: Tensor) -> float:
    """Schur's test, on the weights' absolute values. It is exact for scaling and for pooling."""
    absolute = operation.absolute
    columns = absolute.transpose(absolute(ones), ones.shape[1:])
    return float(columns.max().sqrt())


def _convolution_norm(conv: Convolution, image: Size) -> float:
    """The norm of the circular convolution on a grid that covers the padded image.

    That is the largest singular value over the kernel's DFT (Sedghi et al. 2019). A stride is
    taken out by making each position within it an input channel.
    """
    (down, across), weight = conv.stride, conv.weight
    height, width = (-(-span // s) * s for span, s in zip(conv.span, conv.stride, strict=True))
    kernel = weight.new_zeros(*weight.shape[:2], height, width)
    kernel[..., : conv.span[0] : conv.dilation[0], : conv.span[1] : conv.dilation[1]] = weight
    phases = kernel.unflatten(3, (-1, across)).unflatten(2, (-1, down)).permute(2, 4, 0, 1, 3, 5)
    phases = phases.flatten(3).unflatten(2, (conv.groups, -1))
    sides = zip(image, conv.padding, conv.stride, strict=True)
    grid = [-(-(side + 2 * padding) // stride) for side, padding, stride in sides]
    half = torch.fft.rfft(phases, grid[0], dim=0)
    return max(_largest_singular_value(torch.fft.fft(row, grid[1], dim=0)) for row in half)


def _largest_singular_value(matrices: Tensor) -> float:
    wide = matrices if matrices.shape[-2] <= matrices.shape[-1] else matrices.mH
    return float(eigvalsh(wide @ wide.mH).max().clamp_min(0).sqrt())
