"""What the conformance checks share: their cases, and a watch on what a plugin is given."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from hypothesis import HealthCheck, example, given, settings
from torch import Tensor, nn

from epsball.errors import EpsballError, PluginError
from epsball.loading.models import model_digest
from epsball.testing.strategies import Case, cases
from epsball.threat.props import measure_of

T = TypeVar("T")


def try_cases(
    name: str,
    declared: Sequence[str],
    norms: Sequence[str] | None,
    examples: int,
    outcome: Callable[[Case], Sequence[Tensor]],
    fixed: Callable[[str], list[Case]],
) -> None:
    """Runs each fixed and drawn case twice. The plugin must neither fail nor vary."""
    chosen = list(map(measure_of, [norms] if isinstance(norms, str) else norms or declared))
    if unsupported := set(chosen) - set(declared):
        raise EpsballError(f"'{name}' does not work in {', '.join(sorted(unsupported))}.")

    def keeps_the_rules(case: Case) -> None:
        try:
            first, second = (outcome(case) for _ in range(2))
        except PluginError as error:
            raise AssertionError(f"{error} The case: {case}") from error
        if len(first) != len(second) or not all(map(torch.equal, first, second)):
            raise AssertionError(f"'{name}' does not repeat under a seed. The case: {case}")

    test = given(cases(chosen))(keeps_the_rules)
    for norm in chosen:
        for case in fixed(norm):
            test = example(case)(test)
    settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )(test)()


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
