"""Finds the graph of a model by running it."""

import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from epsball import Unsupported
from epsball_plugins.certifiers.graph.nodes import Builder, Graph, Refusal
from epsball_plugins.certifiers.graph.rules import RULES
from epsball_plugins.certifiers.graph.tape import Tape

AGREEMENT = 1e-3
"""How far the graph's outputs may be from the model's, as a share of the largest."""


def trace_for_training(model: nn.Module, x: Tensor) -> tuple[Graph, Tensor]:
    """Calls the model once, and returns its graph and its logits.

    The graph holds the weights of this call with their gradients, so it serves one update. Batch
    norm in training mode counts as affine, with the statistics of `x`.
    """
    return _trace(model, x, model, training=True)


def trace(scores: Callable[[Tensor], Tensor], x: Tensor, module: nn.Module) -> Graph:
    """The graph of `scores`, in float64, once it is seen to give the same outputs.

    `module` gives the layers their names.
    """
    generator = torch.Generator(x.device).manual_seed(0)
    noise = torch.rand(x.shape, generator=generator, dtype=x.dtype, device=x.device)
    with torch.no_grad():
        before = _other_generators()
        graph, _ = _trace(scores, noise, module, training=False)
        if _other_generators() != before:
            raise Unsupported("the model draws random numbers")
        for probe in (x, noise.round()):
            found, expected = graph(probe.double())[-1], scores(probe)
            found = graph.squash(found) if graph.squash else found
            if not (found - expected).abs().max() <= AGREEMENT * (expected.abs().max() + 1e-3):
                raise Unsupported("the model's outputs do not follow from its torch operations")
    return graph


def _trace(
    scores: Callable[[Tensor], Tensor], x: Tensor, module: nn.Module, training: bool
) -> tuple[Graph, Tensor]:
    tape = Tape(x.detach().clone())
    output = tape.record(scores)
    names = {layer: name for name, layer in module.named_modules()}

    def describe(layer: nn.Module | None) -> str:
        name = None if layer is None else names.get(layer)
        kind = getattr(layer, "original_name", type(layer).__name__)
        return f"the layer '{name}' ({kind})" if name else "the model"

    builder = Builder(tape.input, training)
    for call in tape.calls:
        builder.call, builder.layer = call, describe(call.layer)
        try:
            if call.name not in RULES or call.kernel.namespace != "aten" or "out" in call.arguments:
                raise Refusal(f"calls {call.name}")
            _check_precision(call.result.tensor.dtype, training)
            builder.numbers[call.result] = RULES[call.name](builder)
        except Refusal as refusal:
            raise Unsupported(f"{builder.layer} {refusal}") from None
    if tape.objection:
        raise Unsupported(f"{describe(tape.objection[1])} {tape.objection[0]}")
    if output not in builder.numbers or len(output.shape) != 2:
        raise Unsupported("the model's logits do not follow from its input by torch operations")
    return builder.graph(builder.numbers[output]), output.tensor


def _check_precision(dtype: torch.dtype, training: bool) -> None:
    if not dtype.is_floating_point or (dtype.itemsize < 4 and not training):
        name = str(dtype).removeprefix("torch.")
        raise Refusal(f"computes in {name}, and bounds need float32 or float64")


def _other_generators() -> object:
    _, keys, position, *_ = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), position
