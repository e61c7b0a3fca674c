"""Checks an input transformation, or a way of training."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.bases import Transformation
from epsball.defending.transformed import PIXEL_ROUNDING, resolve_transformation, transform
from epsball.errors import EpsballError
from epsball.loading.methods import resolve
from epsball.registry import Registry
from epsball.testing.rules import Image, images_only, judged, need_independent_rows, picture_cases
from epsball.testing.running import left_alone
from epsball.testing.samples import CPU, make_images, make_model
from epsball.testing.strategies import Case
from epsball.testing.trials import Trial, cases_for
from epsball.threat.ball import Threat
from epsball.training.defense import TrainingDefense
from epsball.training.train import train

TELLING_VALUES = 256
"""Fewer values than this may all stay put by chance, under a random or a stepped defense."""
DRAWS = 8
NUDGE = 0.1
TRAINING = {"epochs": 5, "batch_size": 32, "lr": 0.01}
TRAINING_IMAGES = 72


def check_defense(
    defense: str | Transformation | TrainingDefense | Callable[[Tensor], Tensor],
    *,
    shape: Image | None = None,
    examples: int = 25,
    case: Case | None = None,
) -> None:
    """Raises `RuleBroken` if a transformation or a training defense breaks a rule.

    A transformation must return images in [0, 1] like its input, leave that alone, keep rows
    apart, be random only if it says so, and have a finite gradient that points the right way.
    A training defense must have a finite loss that falls on an easy problem.

    Args:
        defense: A registered name with any options, a defense, or a function of the images.
        shape: The channels, height and width of the images, if it cannot take any.
        examples: How many random cases to try on a transformation, after a few fixed ones.
        case: The one case to try, from an earlier failure.
    """
    registry = Registry()
    name, method = resolve("defenses", defense, registry)
    if isinstance(method, TrainingDefense):
        problem = (TRAINING_IMAGES, *(shape or (1, 8, 8)))
        chosen = [Case(Threat(norm, 0.05), "uniform", problem, "conv") for norm in method.norms]
        trial = Trial("check_defense", defense, name, partial(_losses, name, method))
        for one in [case] if case else chosen:
            trial.run([one])
        return
    outcome = partial(_transformed, name, resolve_transformation(method, registry)[1])
    chosen = [case] if case else cases_for(name, ["Linf"], None, examples, picture_cases)
    Trial("check_defense", defense, name, outcome, partial(images_only, image=shape)).run(chosen)


def _transformed(name: str, step: Transformation, case: Case) -> list[Tensor]:
    x = case.build()[1]
    telling = case.images == "uniform" and x.numel() >= TELLING_VALUES
    with judged(name, case.seed):
        with left_alone([x]), torch.no_grad():
            made = transform(step, x)
        _check_images(step, x, made)
        with torch.no_grad():
            draws = (step.apply(x, seeds.portable(draw)) for draw in range(DRAWS))
            first = next(draws)
            varies = any(not torch.equal(first, draw) for draw in draws)
        if varies and not step.random:
            raise EpsballError("it is random, but does not declare `random = True`")
        if step.random and telling and not varies:
            raise EpsballError("it declares that it is random, but its output never varies")
        need_independent_rows(partial(transform, step), x, "an image's result")
        _check_gradient(step, x, telling)
    return [made]


def _check_images(step: Transformation, x: Tensor, made: object) -> None:
    if not isinstance(made, Tensor) or made.dtype != x.dtype:
        kind = made.dtype if isinstance(made, Tensor) else type(made).__name__
        raise EpsballError(f"it turned a tensor of {x.dtype} into {kind}")
    kept = 2 if step.resizes else x.ndim
    if made.ndim != x.ndim or made.shape[:kept] != x.shape[:kept]:
        raise EpsballError(f"it changed the shape {tuple(x.shape)} to {tuple(made.shape)}")
    if not ((made - 0.5).abs() <= 0.5 + PIXEL_ROUNDING).all():
        raise EpsballError(f"its pixels leave [0, 1]: they run from {made.min()} to {made.max()}")


def _check_gradient(step: Transformation, x: Tensor, telling: bool) -> None:
    """A step along the gradient of a random score of the output must raise that score."""

    def score(images: Tensor) -> Tensor:
        with seeds.forked(CPU, "the same draws"):
            made = transform(step, images)
        return (made * torch.empty_like(made).normal_(generator=seeds.portable("score"))).sum()

    point = x.clone().requires_grad_()
    before = score(point)
    gradient = torch.autograd.grad(before, point)[0] if before.requires_grad else 0 * x
    source = "stand-in's gradient" if step.has_stand_in else "gradient"
    if not gradient.isfinite().all():
        raise EpsballError(f"its {source} holds NaN or infinity")
    if telling and not gradient.any():
        raise EpsballError(f"its {source} is zero or missing, so it needs a usable `stand_in`")
    if telling and score((x + NUDGE * gradient.sign()).clamp(0, 1)) <= before:
        raise EpsballError(f"its {source} points the wrong way")


def _losses(name: str, defense: TrainingDefense, case: Case) -> list[Tensor]:
    """Trains on noisy copies of one black-and-white picture for each class."""
    y = torch.arange(case.shape[0], device=CPU) % case.classes
    pictures = make_images("black and white", case.shape, case.dtype, case.seed + 1)
    x = pictures[y].lerp(make_images(case.images, case.shape, case.dtype, case.seed), 0.3)
    model = make_model(case.model, case.shape, case.classes, case.dtype, case.seed)
    recipe = {"norm": str(case.threat.norm), "eps": case.threat.eps, "seed": case.seed}
    recipe |= {"validation": 8, "validation_steps": 1, "stages": [TRAINING | {"defense": defense}]}
    with judged(name, case.seed):
        losses = [epoch.loss for epoch in train(recipe, model, (x, y), device=CPU).epochs]
        if not losses[-1] < losses[0] - 0.01 * abs(losses[0]):
            raise EpsballError(f"its loss did not fall: {losses[0]:.4g}, then {losses[-1]:.4g}")
    return [torch.tensor(losses, device=CPU)]
