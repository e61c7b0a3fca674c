"""The kernels that can be bounded, each as nodes of a graph. Any other kernel is refused."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from epsball_plugins.certifiers.graph.affine import (
    Average,
    Convolution,
    Gather,
    Linear,
    Reshape,
    Scale,
    Sum,
)
from epsball_plugins.certifiers.graph.nodes import Builder, Refusal
from epsball_plugins.certifiers.graph.nonlinear import MaxPool, Smooth
from epsball_plugins.certifiers.graph.tape import Value, flattened

Rule = Callable[[Builder], int]
RULES: dict[str, Rule] = {}
SMOOTH: dict[tuple[str, str], tuple[float, float, float | None]] = {
    ("sigmoid", "none"): (0.25, 0.0963, None),
    ("tanh", "none"): (1.0, 0.77, None),
    ("silu", "none"): (1.1, 0.5, -1.2784645427610738),
    ("mish", "none"): (1.089, 0.645, -1.1924312145154952),
    ("gelu", "none"): (1.129, 0.798, -0.7517915246935645),
    ("gelu", "tanh"): (1.129, 0.798, -0.7524614220710163),
}
"""By name and approximation: the largest slope and second derivative, and the lowest point."""


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _pair(sizes: list[int]) -> tuple[int, int]:
    return sizes[0], sizes[-1]


def _on_any_input(b: Builder) -> Callable[[Tensor], Tensor]:
    """The call as a function of its first argument, which it leaves alone."""
    others = {name: thing for name, thing in b.call.arguments.items() if name != "self"}
    return partial(getattr(torch.ops.aten, b.call.name), **others)


@_rule("view _unsafe_view _reshape_alias squeeze unsqueeze clone detach alias _to_copy")
def _reshape(b: Builder) -> int:
    number = b.node(b["self"])
    if b.call.result.tensor.dtype != b.nodes[number].dtype:
        if b.call.name != "_to_copy":
            raise Refusal("reads the bits of a tensor as another type")
        return b.scale(number, 1)
    return b.reshape(number)


@_rule("as_strided")
def _restride(b: Builder) -> int:
    """Pooling to one pixel calls this, and changes only the strides of axes of one entry."""
    before = b["self"]
    strides = zip(before.shape, before.strides, b["stride"], strict=False)
    moved = any(size > 1 and old != new for size, old, new in strides)
    if moved or list(before.shape) != b["size"] or b["storage_offset"] is not None:
        raise Refusal("calls as_strided")
    return b.node(before)


@_rule(
    "permute transpose slice select expand repeat flip roll cat stack index_select "
    "constant_pad_nd reflection_pad2d replication_pad2d pixel_shuffle pixel_unshuffle "
    "upsample_nearest2d"
)
def _move(b: Builder) -> int:
    """Finds where each entry goes by running the kernel on numbered entries."""
    values = [v for v in flattened(b.call.arguments) if isinstance(v, Value)]
    if b.call.kernel._schema.is_mutable or any(v.tensor.dtype != _dtype(b) for v in values):
        raise Refusal(f"uses {b.call.name} in a way that has no rule")

    def run(numbered: Value | None) -> Tensor:
        def stand_in(thing: Any) -> Any:
            if isinstance(thing, list):
                return [stand_in(part) for part in thing]
            if not isinstance(thing, Value):
                return thing
            count = thing.shape.numel()
            exact = torch.float64 if count >= 2**24 else torch.promote_types(_dtype(b), torch.float)
            numbers = torch.arange(1, count + 1, dtype=exact, device=b.device).view(thing.shape)
            return numbers * (thing is numbered)

        moved: Tensor = b.call.kernel(**{k: stand_in(v) for k, v in b.call.arguments.items()})
        return moved.reshape(b.rows, *b.shape)

    blank, total = run(None), None
    for value in dict.fromkeys(values):
        places, count = (run(value) - blank).long() - 1, value.shape[1:].numel()
        starts = torch.arange(b.rows, device=b.device).view(-1, *[1] * len(b.shape)) * count
        index = places[0]
        if index.max() >= count or not torch.equal(places, (index + starts).where(index >= 0, -1)):
            raise Refusal(f"mixes the images of a batch, in {b.call.name}")
        fill = b.entries(blank.view(b.call.result.shape)) if total is None and blank.any() else None
        in_order = fill is None and torch.equal(
            index.flatten(), torch.arange(count, device=b.device)
        )
        part = b.reshape(b.node(value)) if in_order else b.add(Gather(index, fill), b.node(value))
        total = part if total is None else b.add(Sum(), total, part)
    assert total is not None
    return total


def _dtype(b: Builder) -> torch.dtype:
    return b.call.result.tensor.dtype


@_rule("addmm mm")
def _linear(b: Builder) -> int:
    if b.call.name == "mm":
        return b.add(Linear(b.constant(b["mat2"]).T, None), b.node(b["self"]))
    if (b["alpha"], b["beta"]) != (1, 1):
        raise Refusal("calls addmm with a factor")
    weight, bias = b.constant(b["mat2"]).T, b.entries(b["self"]).expand(b.shape)
    return b.add(Linear(weight, bias), b.node(b["mat1"]))


@_rule("convolution _convolution")
def _convolution(b: Builder) -> int:
    if b["transposed"] or len(b.shape) != 3:
        raise Refusal("is a convolution that is transposed or not two-dimensional")
    stride, padding, dilation = (_pair(b[name]) for name in ("stride", "padding", "dilation"))
    weight, bias = b.constant(b["weight"]), b.optional("bias")
    convolution = Convolution(weight, bias, stride, padding, dilation, b["groups"])
    return b.add(convolution, b.node(b["input"]))


@_rule("native_batch_norm cudnn_batch_norm _native_batch_norm_legit_no_training")
def _batch_norm(b: Builder) -> int:
    number, shape = b.node(b["input"]), (-1, *[1] * (len(b.shape) - 1))
    if not b.call.arguments.get("training"):
        variance, mean = b.constant(b["running_var"]), b.constant(b["running_mean"])
    elif b.training:
        clean = b.constant(b["input"].tensor)
        variance, mean = torch.var_mean(clean, [0, *range(2, clean.ndim)], correction=0)
    else:
        raise Refusal("normalises by the statistics of its batch")
    factor = (variance + b["epsilon" if "cudnn" in b.call.name else "eps"]).rsqrt()
    weight, bias = b.optional("weight"), b.optional("bias")
    factor = factor if weight is None else factor * weight
    offset = None if bias is None else bias.view(shape)
    return b.add(Scale(factor.view(shape), offset, mean.view(shape)), number)


@_rule("add sub rsub")
def _add(b: Builder) -> int:
    first, second = (b["other"], b["self"]) if b.call.name == "rsub" else (b["self"], b["other"])
    alpha = b["alpha"] if b.call.name == "add" else -b["alpha"]
    if not isinstance(second, Value):
        return b.scale(b.node(first), 1, alpha * b.constant(second))
    if not isinstance(first, Value):
        return b.scale(b.node(second), alpha, first)
    if first.shape != second.shape:
        raise Refusal("adds two values of different shapes")
    scaled = b.node(second) if alpha == 1 else b.scale(b.node(second), alpha)
    return b.add(Sum(), b.node(first), scaled)


@_rule("mul")
def _multiply(b: Builder) -> int:
    value, factor = sorted((b["self"], b["other"]), key=lambda thing: not isinstance(thing, Value))
    return b.scale(b.node(value), factor)


@_rule("div")
def _divide(b: Builder) -> int:
    if b.call.arguments.get("rounding_mode"):
        raise Refusal("rounds its input")
    return b.scale(b.node(b["self"]), 1 / b.constant(b["other"]))


@_rule("neg")
def _negate(b: Builder) -> int:
    return b.scale(b.node(b["self"]), -1)


@_rule("avg_pool2d _adaptive_avg_pool2d mean sum")
def _average(b: Builder) -> int:
    number, before = b.node(b["self"]), b["self"].shape
    if "pool" in b.call.name:
        count = math.prod(_pair(b.call.arguments.get("kernel_size", before[-2:])))
        if len(before) < 3 or b.call.arguments.get("divisor_override") is not None:
            raise Refusal(f"uses {b.call.name} in a way that has no rule")
    else:
        axes = [axis % len(before) for axis in b.call.arguments.get("dim") or [0]]
        if 0 in axes or b["dtype"] is not None:
            raise Refusal(f"takes a {b.call.name} over the batch, or in another precision")
        count = math.prod(before[axis] for axis in axes)
    function, shape = _on_any_input(b), b.shape
    return b.add(Average(lambda x: function(x).reshape(len(x), *shape), count), number)


@_rule("max_pool2d_with_indices max_pool2d")
def _max_pool(b: Builder) -> int:
    if len(b.shape) != 3:
        raise Refusal("pools something other than images")
    kernel, stride = _pair(b["kernel_size"]), _pair(b["stride"] or b["kernel_size"])
    geometry = kernel, stride, _pair(b["padding"]), _pair(b["dilation"]), b["ceil_mode"]
    return b.add(MaxPool(*geometry, b["self"].shape[1:], b.shape, b.device), b.node(b["self"]))


@_rule("relu")
def _relu(b: Builder) -> int:
    return b.relu(b.node(b["self"]))


@_rule("leaky_relu _prelu_kernel abs")
def _leaky(b: Builder) -> int:
    arguments, number = b.call.arguments, b.node(b["self"])
    leak = b.entries(arguments.get("negative_slope", arguments.get("weight", -1)))
    return b.add(Sum(), b.scale(number, leak), b.scale(b.relu(number), 1 - leak))


@_rule("hardtanh clamp clamp_min clamp_max hardsigmoid")
def _clamp(b: Builder) -> int:
    number, arguments = b.node(b["self"]), b.call.arguments
    low, high = (arguments.get(end, arguments.get(f"{end}_val")) for end in ("min", "max"))
    if b.call.name == "hardsigmoid":
        number, low, high = b.scale(number, 1 / 6, 0.5), 0, 1
    for sign, end in ((1, low), (-1, high)):
        if end is not None and not (b.constant(end) == -sign * math.inf).all():
            excess = b.relu(b.scale(number, sign, -sign * b.constant(end)))
            number = b.scale(excess, sign, end)
    return number


@_rule("sigmoid tanh silu gelu mish softplus elu celu")
def _smooth(b: Builder) -> int:
    name, function = b.call.name, _on_any_input(b)
    if name == "softplus":
        if b["threshold"] < 20 or not 0.1 <= b["beta"] <= 1000:
            raise Refusal("is a softplus with a low threshold or an extreme beta")
        smooth = Smooth(function, 1.0, b["beta"] / 4)
    elif name in ("elu", "celu"):
        alpha, scale = b["alpha"], b.call.arguments.get("scale", 1)
        if (
            not 0 < alpha <= 10
            or not 0 < scale <= 10
            or b.call.arguments.get("input_scale", 1) != 1
        ):
            raise Refusal(f"is an {name} with extreme settings")
        rate = 1 / alpha if name == "celu" else 1
        smooth = Smooth(function, scale * max(1, alpha * rate), scale * alpha * rate**2)
    else:
        smooth = Smooth(function, *SMOOTH[name, b.call.arguments.get("approximate", "none")])
    return b.add(smooth, b.node(b["self"]))


@_rule("_softmax _log_softmax")
def _softmax(b: Builder) -> int:
    """As the last step it keeps the order of the classes, so the logits are bounded instead."""
    if len(b.call.result.shape) != 2 or b["dim"] % 2 != 1 or b.squash is not None:
        raise Refusal("applies a softmax to something other than the logits")
    number = b.add(Reshape(b.shape), b.node(b["self"]))
    squash = functional.softmax if b.call.name == "_softmax" else functional.log_softmax
    b.squash = number, partial(squash, dim=1)
    return number
