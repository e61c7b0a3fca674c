"""Checks a corruption."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from epsball import seeds
from epsball.corruption import SEVERITIES, Corruption
from epsball.errors import EpsballError
from epsball.registry import Registry
from epsball.studies.corruption_sources import resolve_corruption
from epsball.testing.rules import Image, images_only, judged, need_independent_rows, picture_cases
from epsball.testing.samples import CPU
from epsball.testing.strategies import Case
from epsball.testing.trials import Trial, cases_for

TELLING_VALUES = 1024
"""With fewer values than this, two severities may give the same images by chance."""


def check_corruption(
    corruption: str | Corruption | Callable[[Tensor, int, torch.Generator], Tensor],
    *,
    shape: Image | None = None,
    examples: int = 25,
    case: Case | None = None,
) -> None:
    """Raises `RuleBroken` if a corruption breaks a rule.

    At every severity it must return images like its input. It must keep rows apart, draw only from
    its generator, and give other images at severity 5 than at 1.

    Args:
        corruption: A registered name with any options, a `Corruption`, or a function.
        shape: The channels, height and width of the images, if it cannot take any.
        examples: How many random cases to try, after a few fixed ones.
        case: The one case to try, from an earlier failure.
    """
    name, method = resolve_corruption(corruption, Registry())
    chosen = [case] if case else cases_for(name, ["Linf"], None, examples, picture_cases)
    outcome, fit = partial(_corrupted, name, method), partial(images_only, image=shape)
    Trial("check_corruption", corruption, name, outcome, fit).run(chosen)


def _corrupted(name: str, corruption: Corruption, case: Case) -> list[Tensor]:
    x = case.build()[1]
    with judged(name, case.seed):
        made = [corruption(x, severity, case.seed) for severity in SEVERITIES]
        before = seeds.fingerprint(CPU)
        mild, severe = (corruption.apply(x.clone(), s, seeds.portable(case.seed)) for s in (1, 5))
        if seeds.fingerprint(CPU) != before:
            raise EpsballError("it draws from a global generator, and not from the one it is given")
        need_independent_rows(partial(corruption, severity=3), x, "an image's result")
        # No order is asked for: the benchmark's own elastic transform moves pixels furthest early.
        if case.images == "uniform" and x.numel() >= TELLING_VALUES and torch.equal(mild, severe):
            raise EpsballError("severities 1 and 5 give the same images")
    return made
