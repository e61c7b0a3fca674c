"""Checks a detector: it is fitted on a small model, and then scores unusual images."""

import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.defending.bases import Detector, Seen
from epsball.defending.fitted import FittedDetector, load_fitted
from epsball.defending.fitting import Fitting
from epsball.defending.guard import Tap, scored
from epsball.errors import EpsballError
from epsball.loading.methods import resolve_as
from epsball.registry import Registry
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.outputs import Reading
from epsball.target.probe import examine
from epsball.testing.rules import (
    ANY_THREAT,
    close,
    images_only,
    judged,
    need_independent_rows,
    picture_cases,
)
from epsball.testing.samples import CPU, make_images, make_model
from epsball.testing.strategies import Case
from epsball.testing.trials import Trial, cases_for

IMAGE = 1, 4, 4
FITTING_IMAGES = 400


def check_detector(
    detector: str | Detector, *, examples: int = 25, case: Case | None = None
) -> None:
    """Raises `RuleBroken` if a detector breaks a rule.

    Its scores must be finite, must not depend on the rest of the batch, and must be the same once
    it has been saved and loaded again.

    Args:
        detector: A registered name with any options, or a `Detector`.
        examples: How many random cases to try, after a few fixed ones.
        case: The one case to try, from an earlier failure.
    """
    registry = Registry()
    name, method = resolve_as(Detector, "detectors", detector, registry)  # type: ignore[type-abstract]
    x = make_images("uniform", (FITTING_IMAGES, *IMAGE), torch.float32, 0)
    model = make_model("conv", (1, *IMAGE), 4, torch.float32, 0).requires_grad_(False)
    # Centred logits make every class occur, and leave attacks something to find.
    list(model.parameters())[-1].sub_(model(x).mean(0))

    @cache
    def fitted() -> tuple[FittedDetector, FittedDetector]:
        first = _fit(name, copy.copy(method), model, x)
        with TemporaryDirectory() as folder:
            first.save(path := Path(folder, "detector.safetensors"))
            return first, load_fitted(path, registry, method)

    def outcome(case: Case) -> list[Tensor]:
        x = case.build()[1]
        with judged(name, case.seed):
            first, loaded = fitted()
            scores = _scores(first, model, x)
            if not scores.isfinite().all():
                raise EpsballError("a score is NaN or infinite")
            need_independent_rows(partial(_scores, first, model), x, "an image's score")
            try:
                same = close(scores, _scores(loaded, model, x))
            except Exception:
                same = False
            if not same:
                raise EpsballError(
                    "its scores change once it is saved and loaded, so `fit` must return all that "
                    "`score` needs"
                )
        return [scores]

    def fit(case: Case) -> Case:
        return replace(images_only(case, IMAGE), dtype=torch.float32)

    chosen = [case] if case else cases_for(name, ["Linf"], None, examples, picture_cases)
    Trial("check_detector", detector, name, outcome, fit).run(chosen)


def _fit(name: str, detector: Detector, model: nn.Module, x: Tensor) -> FittedDetector:
    y = model(x).argmax(1)
    subject = examine(model, x, y)
    target, generator = Target(subject, Engines(subject, x)), seeds.generator(CPU)
    fitting = Fitting(target, ANY_THREAT, generator, lambda n: (x[:n], y[:n]), lambda n: None)
    return fitting.fit(name, detector, "the kit's model")


def _scores(fitted: FittedDetector, model: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad():
        features, logits = Tap(model, Reading(), fitted.layers)(x)
        seen = Seen([fitted.detector.summarise(feature) for feature in features], logits)
        return scored(fitted.detector, fitted.state, seen)
