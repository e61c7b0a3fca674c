"""A watch on what a plugin is given."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor, nn

from epsball.errors import EpsballError
from epsball.loading.models import model_digest

T = TypeVar("T")


@contextmanager
def left_alone(inputs: Sequence[Tensor], *models: nn.Module) -> Iterator[None]:
    saved, state = [tensor.clone() for tensor in inputs], _state(models)
    yield
    if any(t.requires_grad for t in inputs) or not all(map(torch.equal, inputs, saved)):
        raise EpsballError("it changed its inputs")
    if _state(models) != state:
        raise EpsballError("it changed the model")


def with_run(method: T, run: Callable[..., object]) -> T:
    """A copy of a frozen `method` whose `run` is replaced."""
    twin = copy.copy(method)
    object.__setattr__(twin, "run", run)
    return twin


def _state(models: Sequence[nn.Module]) -> list[object]:
    return [
        (
            model_digest(model),
            [(part.training, len(part._forward_hooks)) for part in model.modules()],
            [parameter.requires_grad for parameter in model.parameters()],
        )
        for model in models
    ]
