"""Faster convolutions on a CPU: for single images, and for the gradient of a strided first layer.

oneDNN vectorises that gradient across input channels, so on an image's one or three it costs
several times the forward pass. The same gradient is an ordinary convolution of the output's
gradient, with one output channel for each input channel and position within a stride.
"""

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, pixel_shuffle

MOST_CHANNELS = 4
MOST_UNFOLDED = 20_480
"""Up to this many values in one image, setting oneDNN up costs more than it saves."""


class PhasedConv2d(nn.Conv2d):
    phases: Tensor

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (input.requires_grad and input.ndim == 4):
            return conv2d(input, weight, bias, self.stride, self.padding)
        output: Tensor = _Convolution.apply(input, self)
        return output


class UnfoldedConv2d(nn.Conv2d):
    arguments: tuple[object, ...]

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4 or input.shape[0] != 1 or input.numel() > MOST_UNFOLDED:
            return super().forward(input)
        # Should torch drop this name, the check of the tuned copy fails and another is used.
        output: Tensor = torch._C._nn.thnn_conv2d(input, *self.arguments)  # type: ignore[attr-defined]
        return output


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, conv: PhasedConv2d) -> Tensor:
        ctx.conv, ctx.size = conv, x.shape[2:]
        return conv2d(x, conv.weight, conv.bias, conv.stride, conv.padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        conv, (height, width) = ctx.conv, ctx.size
        phases = conv.phases.to(gradient.dtype)
        reach = [size - 1 for size in phases.shape[2:]]
        padded = pixel_shuffle(conv2d(gradient, phases, padding=reach), conv.stride[0])
        top, left = conv.padding
        # Negative padding crops; positive covers a last row or column that no window reached.
        edges = -left, width + left - padded.shape[3], -top, height + top - padded.shape[2]
        return pad(padded, edges), None


def phase_convolutions(model: nn.Module) -> int:
    """Gives each suitable convolution of a frozen model the faster gradient; returns how many."""
    suitable = [module for module in model.modules() if _suits(module)]
    for conv in suitable:
        assert isinstance(conv, nn.Conv2d)
        stride = conv.stride[0]
        tall, wide = conv.kernel_size
        whole = pad(conv.weight, (0, -wide % stride, 0, -tall % stride))
        split = whole.unflatten(3, (-1, stride)).unflatten(2, (-1, stride))
        phases = split.permute(1, 3, 5, 0, 2, 4).flatten(0, 2).flip(2, 3)
        conv.__class__ = PhasedConv2d
        conv.register_buffer("phases", phases.contiguous())
    return len(suitable)


def unfold_convolutions(model: nn.Module) -> int:
    """Makes each plain convolution a matrix product on a single image; returns how many."""
    suitable = [module for module in model.modules() if _plain(module)]
    for conv in suitable:
        conv.__class__ = UnfoldedConv2d
        vars(conv)["arguments"] = (
            conv.weight,
            conv.kernel_size,
            conv.bias,
            conv.stride,
            conv.padding,
        )
    return len(suitable)


def _plain(conv: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(conv) is nn.Conv2d
        and conv.weight.is_cpu
        and not isinstance(conv.padding, str)
        and (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
    )


def _suits(conv: nn.Module) -> bool:
    return (
        _plain(conv) and conv.in_channels <= MOST_CHANNELS and 1 < conv.stride[0] == conv.stride[1]
    )
