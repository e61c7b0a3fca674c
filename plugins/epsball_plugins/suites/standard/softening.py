"""A lens that leaves a model's outputs alone, and blurs its nonlinearities on the way back.

A unit that is just off gives no gradient, though a step could switch it on. Adversarially trained
networks have many. Blurring each unit over a share of its layer's spread lets the search see them,
which finds what otherwise takes thousands of random queries.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

RELUS = {"relu"}
CURVES = {
    *("celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mish"),
    *("prelu", "relu6", "selu", "sigmoid", "silu", "softplus", "tanh"),
}
POOLS = {"max_pool2d"}
SECANT_REACH = 2.5
"""A secant over this many widths each way is about as blurred as the ReLU's sigmoid."""


class Softener(TorchFunctionMode):
    """`softness` is a device tensor that is changed in place, so a GPU graph can replay it."""

    replayable = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.softness = torch.ones((), device=device)

    def __call__(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not x.requires_grad:
            return model(x)
        with self:
            return model(x)

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        kind = name.removesuffix("_")
        if kind not in _SOFTENED or not args or not args[0].requires_grad or args[0].ndim < 2:
            return func(*args, **kwargs)
        z, rest = args[0], args[1:]
        in_place = name != kind or kwargs.get("inplace", False)
        width = self._width(z.detach())
        if kind in POOLS:
            return _soft_pool(z, width, func, rest, kwargs)
        if kind in RELUS:
            slope, apply = (z.detach() / width).sigmoid_(), torch.relu_ if in_place else torch.relu
        else:
            apply = partial(_call, func, rest, kwargs)
            reach = SECANT_REACH * width
            slope = apply(z.detach() + reach).sub_(apply(z.detach() - reach)).div_(2 * reach)
        return _WithSlope.apply(z, slope, apply, in_place)

    def _width(self, z: Tensor) -> Tensor:
        """`softness` times the standard deviation of each example's part of `z`."""
        axes, count = tuple(range(1, z.ndim)), z.shape[1:].numel()
        # Two plain sums are several times faster than `std`.
        squares = torch.linalg.vector_norm(z, 2, axes, True, dtype=_wide(z)).square_()
        total = z.sum(axes, True, dtype=_wide(z))
        # A little of the mean stays in, so that a constant layer has a width too.
        variance = squares.addcmul_(total, total, value=-0.9999 / count).abs_().div_(count)
        width: Tensor = variance.sqrt_().mul_(self.softness).to(z.dtype).clamp_min_(1e-7)
        return width


_SOFTENED = RELUS | CURVES | POOLS


def _wide(z: Tensor) -> torch.dtype:
    return torch.promote_types(z.dtype, torch.float32)


def _call(func: Any, rest: Any, kwargs: dict[str, Any], z: Tensor) -> Tensor:
    result: Tensor = func(z, *rest, **kwargs)
    return result


class _WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, slope: Tensor, apply: Any, in_place: bool) -> Any:
        ctx.slope = slope
        if in_place:
            ctx.mark_dirty(z)
        return apply(z)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient * ctx.slope, None, None, None


def _soft_pool(z: Tensor, width: Tensor, func: Any, rest: Any, kwargs: dict[str, Any]) -> Any:
    """Max-pooling that shares each window's gradient among its near-largest entries."""
    names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    given = dict(zip(names, rest, strict=False)) | kwargs
    if given.pop("dilation", 1) not in (1, (1, 1)) or given.pop("return_indices", 0) or z.ndim != 4:
        return func(z, *rest, **kwargs)
    return _SoftPool.apply(z, width, given)


class _SoftPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, width: Tensor, given: dict[str, Any]) -> Any:
        # Scaled to fit the range of `exp`, which only matters once the softness is near zero.
        top = z.amax((2, 3), keepdim=True)
        reach = torch.maximum(width, (top - z.amin((2, 3), keepdim=True)) / 60)
        ctx.weights, ctx.given = ((z - top) / reach).to(_wide(z)).exp_(), given
        return functional.max_pool2d(z, **given)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        with torch.enable_grad():
            weights = ctx.weights.detach().requires_grad_()
            total = functional.avg_pool2d(weights, **ctx.given)
        (spread,) = torch.autograd.grad(total, weights, gradient / total.detach())
        return (spread * ctx.weights).to(gradient.dtype), None, None
