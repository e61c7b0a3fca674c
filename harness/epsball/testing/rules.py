"""Rules that models, transformations and detectors share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from epsball import seeds
from epsball.errors import EpsballError, PluginError, brief
from epsball.target.borrow import exact_arithmetic
from epsball.testing.samples import CPU
from epsball.testing.strategies import Case
from epsball.threat.ball import Threat

Image = tuple[int, int, int]
"""Channels, height and width."""

TOLERANCE = 1e-3
"""How far rounding may move an output when its batch changes, as a share of the largest one."""
ANY_THREAT = Threat("Linf", 0.3)


def picture_cases(norm: str) -> list[Case]:
    return [
        Case(ANY_THREAT, "uniform", (4, 3, 16, 24)),
        Case(ANY_THREAT, "black", (1, 3, 8, 40)),
        Case(ANY_THREAT, "white", (2, 1, 16, 24)),
        Case(ANY_THREAT, "8-bit", (3, 1, 4, 4), dtype=torch.float64),
    ]


def images_only(case: Case, image: Image | None) -> Case:
    """The case without what only an attack uses, and with images of the given shape."""
    shape = (case.shape[0], *image) if image else case.shape
    dtype = torch.promote_types(case.dtype, torch.float32)
    return replace(Case(ANY_THREAT, case.images, shape, seed=case.seed), dtype=dtype)


@contextmanager
def judged(name: str, seed: int) -> Iterator[None]:
    """Seeds everything, and turns any failure inside into a broken rule."""
    try:
        with exact_arithmetic(CPU), seeds.forked(CPU, seed):
            yield
    except PluginError:
        raise
    except Exception as error:
        reason = str(error).rstrip(".") if isinstance(error, EpsballError) else brief(error)
        raise PluginError(f"'{name}' broke a rule: {reason}.") from error


def need_independent_rows(function: Callable[[Tensor], Tensor], x: Tensor, what: str) -> None:
    """With the same draws, an image's result must stay when the images beside it change."""
    noise = torch.empty_like(x).uniform_(generator=seeds.portable("neighbours"))
    results = []
    for others in (noise, torch.zeros_like(x), 0.5 + noise / 2):
        with torch.no_grad(), seeds.forked(CPU, "the same draws"):
            results.append(function(torch.cat([others, x, others]))[len(x) : 2 * len(x)])
    if not all(close(results[0], other) for other in results[1:]):
        raise EpsballError(f"{what} depends on the other images in its batch")


def close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= TOLERANCE * first.abs().max() + 1e-7)
