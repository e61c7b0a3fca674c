"""Checks a model: its logits, its normalisation, and that rows do not affect each other."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from epsball.errors import EpsballError
from epsball.evaluation.checks import check_chance, check_declared
from epsball.loading.examples import Examples, load_examples
from epsball.loading.models import LoadedModel, load_model
from epsball.registry import Registry
from epsball.target.borrow import borrowed
from epsball.target.probe import examine
from epsball.target.subject import Subject
from epsball.testing.rules import Image, images_only, judged, need_independent_rows, picture_cases
from epsball.testing.running import left_alone
from epsball.testing.samples import CPU, make_images
from epsball.testing.strategies import Case
from epsball.testing.trials import Trial, cases_for

USUAL_IMAGES = (1, 28, 28), (3, 32, 32), (3, 224, 224)
REAL_IMAGES = 200


def check_model(
    model: object, *, shape: Image | None = None, examples: int = 3, case: Case | None = None
) -> None:
    """Raises `RuleBroken` if a model breaks a rule.

    It must return finite logits, not probabilities, keep rows apart, and not change as it runs.
    If it declares a data set, it must score there as it claims, or at least far above chance.
    That shows that its normalisation is inside it, or declared.

    Args:
        model: Anything that `evaluate` takes as a model. An architecture needs no weights.
        shape: The channels, height and width of its images. By default those of its data set, or
            the first that it takes of 1x28x28, 3x32x32 and 3x224x224.
        examples: How many random cases to try, after a few fixed ones.
        case: The one case to try, from an earlier failure.
    """
    registry = Registry()
    with judged("the model", 0):
        loaded = load_model(model, registry, untrained=True)
    name, data = loaded.origin["name"], _declared_data(loaded, registry)
    with borrowed(loaded.module, CPU) as module:
        if data is not None and shape is None:
            _, channels, height, width = data.take(0, 1)[0].shape
            shape = channels, height, width
        image = case.shape[1:] if case else shape or _usual_image(loaded)

        @cache
        def studied() -> Subject:
            subject = _examined(loaded, image, data)
            if subject.reading.probabilities or subject.reading.labels:
                raise EpsballError("it must return logits, not probabilities or labels")
            if data is not None:
                _check_accuracy(subject, data, loaded.clean_accuracy)
            return subject

        def outcome(case: Case) -> list[Tensor]:
            with judged(name, 0):
                subject, x = studied(), case.build()[1]
            with judged(name, case.seed), left_alone([], module):
                scores = subject.scores(x)
                if not scores.isfinite().all():
                    raise EpsballError("a logit is NaN or infinite")
                whole = replace(subject.chunker, size=3 * len(x))
                need_independent_rows(replace(subject, chunker=whole).scores, x, "an output")
            return [scores]

        def fit(case: Case) -> Case:
            return replace(images_only(case, image), dtype=torch.float32)

        chosen = [case] if case else cases_for(name, ["Linf"], None, examples, picture_cases)
        Trial("check_model", model, name, outcome, fit).run(chosen)


def _declared_data(loaded: LoadedModel, registry: Registry) -> Examples | None:
    if loaded.dataset is None:
        return None
    try:
        return load_examples(loaded.dataset, REAL_IMAGES, registry)
    except EpsballError as error:
        warnings.warn(f"The model's accuracy was not checked. {error}", stacklevel=3)
        return None


def _examined(loaded: LoadedModel, image: Image, data: Examples | None = None) -> Subject:
    if data is not None and data.dataset is not None:
        return examine(loaded.module, *data.take(0, 8), classes=data.dataset.classes)
    x = make_images("uniform", (4, *image), torch.float32, 0)
    return examine(loaded.module, x, x.new_zeros(len(x), dtype=torch.int64))


def _usual_image(loaded: LoadedModel) -> Image:
    for image in USUAL_IMAGES:
        with suppress(EpsballError), judged("the model", 0):
            _examined(loaded, image)
            return image
    raise EpsballError(
        "The model fails on images of 1x28x28, 3x32x32 and 3x224x224. Give the shape that it "
        "takes (--shape 3x64x64, or shape=(3, 64, 64))."
    )


def _check_accuracy(subject: Subject, data: Examples, declared: float | None) -> None:
    x, y = data.take(0, len(data))
    correct = int((subject.scores(x).argmax(1) == y).sum())
    check_declared(declared, correct, len(y))
    check_chance(subject.findings, correct / len(y), len(y), subject.classes)
    if finding := subject.findings.flags.get("near-chance"):
        raise EpsballError(finding)
