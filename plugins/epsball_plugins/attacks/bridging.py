"""Lenses that carry a gradient across the steps of a model that lose it (BPDA).

They work on any `forward`, with no help from its author, by watching the torch calls that it makes.
Each is only a guess; the suite tries them and keeps the one that attacks best.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

CUTS = {"detach", "detach_", "data", "requires_grad_"}
EXITS = {"numpy", "tolist", "item", "__array__"}
STAIRS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "heaviside", "__floordiv__"}
STAIRS |= {"floor_divide", "fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine"}
THRESHOLDS = dict.fromkeys(("floor", "ceil", "trunc", "fix", "floordiv", "floor_divide"), 0.0)
THRESHOLDS |= {"round": 0.5}
FALLING = {"lt", "le", "less", "less_equal", "__lt__", "__le__"}
RIPPLES = {"sin", "cos", "frac", "fmod", "remainder", "__mod__"}
LAYERS = {"conv1d", "conv2d", "linear", "matmul", "__matmul__"}


def _carries(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _tied(value: Tensor, source: Tensor) -> Tensor:
    """`value`, with the gradient of `source`."""
    return value.detach() + (source - source.detach()).nan_to_num(0).to(value).view_as(value)


class Bridge(TorchFunctionMode):
    """Passes the gradient straight through rounding, casts, comparisons, `detach`, `no_grad`,
    trips through numpy and hand-written backward passes.

    With `calm`, it also ignores periodic terms, which can shatter a gradient.
    """

    def __init__(self, calm: bool = False) -> None:
        super().__init__()
        self._calm = calm

    def __call__(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if not x.requires_grad:
            return model(x)
        self._lost: Tensor | None = None
        """The latest tensor whose gradient the model dropped, until something like it returns."""
        self._hidden: Tensor | None = None
        """The tensor that last went into a stretch with autograd turned off."""
        self._was_on = True
        with self:
            return model(x.clone())

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name != "data":
                return func(*args)
        if not any(isinstance(arg, Tensor) for arg in args):
            return func(*args, **kwargs)
        on = torch.is_grad_enabled()
        if self._was_on and not on:
            self._hidden = next(filter(_carries, args), None)
        self._was_on = on or self._hidden is None
        with torch.inference_mode(False), torch.enable_grad():
            return self._call(name, func, [self._rejoined(arg) for arg in args], kwargs)

    def _call(self, name: str, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        first = args[0]
        if not _carries(first):
            return func(*args, **kwargs)
        if name in CUTS:
            return first
        if name == "register_hook":
            return first.register_hook(lambda gradient: gradient)
        if name in EXITS:
            self._lost = first
            return func(first.detach(), *args[1:], **kwargs)
        if name.removesuffix("_") in STAIRS or name in STAIRS or kwargs.get("rounding_mode"):
            source = first.clone()
            if "div" in name:
                source = source / args[1]
            result = _tied(
                func(first.detach().clone(), *args[1:], **kwargs), self._ramp(name, source)
            )
            return first.copy_(result) if name.endswith("_") and name[0] != "_" else result
        result = func(*args, **kwargs)
        if self._calm and name in RIPPLES:
            return result.detach()
        dropped = isinstance(result, Tensor) and not result.is_floating_point()
        if dropped and result.shape == first.shape:
            self._lost = -first if name in FALLING else first
        return result

    def _ramp(self, name: str, source: Tensor) -> Tensor:
        """What lends its gradient to the staircase `name` of `source`."""
        return source

    def _rejoined(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or isinstance(value, nn.Parameter):
            return value
        hidden, lost, node = self._hidden, self._lost, value.grad_fn
        handwritten = isinstance(node, BackwardCFunction) and not type(node).__name__.startswith(
            "_"
        )
        if handwritten and hidden is not None and hidden.shape == value.shape:
            return _tied(value, hidden)
        returned = value.is_floating_point() and not value.requires_grad
        if returned and lost is not None and lost.shape == value.shape:
            self._lost = None
            return _tied(value, lost)
        return value


class Thresholds(Bridge):
    """Gives rounding a gradient only within about `width` of a level from where it jumps.

    In L2 and L1 the budget then goes to the values that it can carry over a threshold.
    """

    def __init__(self, width: float) -> None:
        super().__init__()
        self._width, self.used = width, False

    def _ramp(self, name: str, source: Tensor) -> Tensor:
        if (threshold := THRESHOLDS.get(name.strip("_"))) is None:
            return source
        self.used, offset = True, source - threshold
        return ((offset - offset.detach().round()) / self._width).sigmoid()


class Bypass(Bridge):
    """Also treats everything before the first layer as a change of scale, whatever it does."""

    def __call__(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        self._input: Tensor | None = x
        return super().__call__(model, x)

    def _call(self, name: str, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        x = self._input
        weighted = name in LAYERS and any(isinstance(arg, nn.Parameter) for arg in args)
        if weighted and x is not None and args[0].numel() == x.numel():
            self._input = None
            seen, given = args[0].detach().reshape(x.shape).to(x.dtype), x.detach()
            axes = (0, *range(2, x.ndim)) if x.ndim > 2 else (0, 1)
            centred = given - given.mean(axes, keepdim=True)
            variance = centred.square().sum(axes, keepdim=True).clamp_min(1e-12)
            scale = (seen * centred).sum(axes, keepdim=True) / variance
            args[0] = _tied(args[0], (x * scale).reshape(args[0].shape))
        return super()._call(name, func, args, kwargs)
