"""Reads hidden layers of any model, by the names that its author gave them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from epsball.defending.transformed import Transformed
from epsball.errors import EpsballError, unknown
from epsball.loading.models import Normalized
from epsball.target.subject import Subject

LOGITS = "logits"
"""Stands for the output, which is all that a model without visible layers shows."""
MOST_STAGES = 5


def layers_of(module: nn.Module) -> dict[str, nn.Module]:
    while isinstance(module, Transformed | Normalized):
        module = module.model
    named = module.named_modules()
    return {name: m for name, m in named if name and not isinstance(m, torch.jit.ScriptModule)}


@contextmanager
def tapped(module: nn.Module, names: Sequence[str]) -> Iterator[list[tuple[str, Tensor]]]:
    """Gathers the float outputs of the named layers, in the order of their calls."""
    layers, found = layers_of(module), list[tuple[str, Tensor]]()
    with ExitStack() as hooks:
        for name in names:
            if name not in layers:
                raise unknown("layer", name, layers)

            def note(_: nn.Module, inputs: object, output: object, name: str = name) -> None:
                output = output[0] if isinstance(output, tuple | list) and output else output
                if isinstance(output, Tensor) and output.is_floating_point() and output.ndim > 1:
                    # A copy, since the next layer may work in place.
                    wide = torch.promote_types(output.dtype, torch.float32)
                    found.append((name, output.to(wide, copy=True)))

            hooks.enter_context(layers[name].register_forward_hook(note))
        yield found


def in_order(names: Sequence[str], found: dict[str, Tensor], n: int) -> list[Tensor]:
    for name in names:
        if name not in found or len(found[name]) != n:
            raise EpsballError(f"The layer '{name}' gave no float tensor with one row an image.")
    return [found[name] for name in names]


def find_stages(subject: Subject, x: Tensor) -> list[str]:
    """The last layer of each run of equally shaped outputs, between the input and the logits."""
    with tapped(subject.module, list(layers_of(subject.module))) as found, torch.no_grad():
        subject.call(x)
    calls = Counter(name for name, _ in found)
    outputs = 1 if subject.reading.threshold is not None else subject.classes
    ends: dict[tuple[int, ...], str] = {}
    for name, output in found:
        shape = tuple(size for size in output.shape[1:] if size > 1)
        flattened = len(shape) == 1 and any(torch.Size(s).numel() == shape[0] for s in ends)
        hidden = output[0].numel() != outputs and (ends or output[0].numel() != x[0].numel())
        if (
            calls[name] == 1
            and len(output) == len(x)
            and hidden
            and (shape in ends or not flattened)
        ):
            ends.pop(shape, None)
            ends[shape] = name
    return list(ends.values())[-MOST_STAGES:] or [LOGITS]
