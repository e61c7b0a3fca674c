"""Loads a model and its data, and leaves the caller's world as it was found."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import torch

from epsball import seeds
from epsball.errors import EpsballError
from epsball.evaluation.defenses import Defenses
from epsball.loading.examples import Examples, load_examples
from epsball.loading.models import LoadedModel, load_model, model_digest
from epsball.loading.specs import with_own
from epsball.records.run import DataRecord, ModelRecord
from epsball.registry import Registry
from epsball.target.borrow import borrowed, choose_device, exact_arithmetic
from epsball.target.subject import Subject

SHARD_VALUES = 2**23
SHARD_SIZES = (1000, 500, 250, 100, 50, 20, 10, 5, 2, 1)
SAMPLE = 64


@dataclass
class Setting:
    """A model and its data, for as long as `opened` lasts."""

    registry: Registry
    device: torch.device
    seed: int
    loaded: LoadedModel
    examples: Examples
    shard_size: int
    batch_size: int | None
    output: str | int | None
    threshold: float | None
    cleanup: ExitStack

    @property
    def data(self) -> DataRecord:
        examples = self.examples
        shape = list(examples.take(0, 1)[0].shape[1:])
        return DataRecord(name=examples.name, n=len(examples), shape=shape, digest=self._survey[0])

    def behind(self, defenses: Defenses) -> Defenses:
        """`defenses`, tied to this model."""
        origin = self.loaded.origin
        return replace(defenses, behind=(self._digest, origin.get("mean"), origin.get("std")))

    def study(self, defenses: Defenses | None = None, highest_target: int = 0) -> Subject:
        """The model, frozen, on the device, and behind any transformations."""
        defenses, examples = self.behind(defenses or Defenses([])), self.examples
        highest = {"labels": self._survey[1], "targets": highest_target}
        x, y = examples.take(0, SAMPLE)
        module = borrowed(defenses.around(self.loaded.module), self.device)
        subject = defenses.examine(
            self.cleanup.enter_context(module),
            x.to(self.device),
            y.to(self.device),
            classes=examples.dataset.classes if examples.dataset else None,
            fewest_classes=max(highest.values()) + 1,
            batch_size=self.batch_size,
            output=self.output,
            threshold=self.threshold,
        )
        examples.check_classes(subject.classes)
        for what, number in highest.items():
            if number >= subject.classes:
                raise EpsballError(
                    f"The {what} go up to {number}, but the model has only {subject.classes} "
                    "classes, numbered from 0."
                )
        return subject

    def describe(self, subject: Subject) -> ModelRecord:
        return ModelRecord(
            **self.loaded.origin,
            output=subject.reading.key,
            threshold=subject.reading.threshold,
            digest=self._digest,
            classes=subject.classes,
            random=subject.random,
        )

    @cached_property
    def _digest(self) -> str:
        return model_digest(self.loaded.module)

    @cached_property
    def _survey(self) -> tuple[str, int]:
        return self.examples.survey(self.shard_size)


@contextmanager
def opened(
    model: object,
    data: object = None,
    *,
    n: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    shard_size: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    output: str | int | None = None,
    threshold: float | None = None,
) -> Iterator[Setting]:
    """Inside it, arithmetic is exact and the global generators are seeded.

    The arguments are those of `evaluate`.
    """
    if not isinstance(seed, Integral):
        raise EpsballError(f"The seed must be a whole number, but it is {seed!r}.")
    batch_size, shard_size = counted("batch_size", batch_size), counted("shard_size", shard_size)
    loading = {"weights": weights, "weights_key": weights_key, "mean": mean, "std": std}
    model, own = with_own(model, name=None, output=output, threshold=threshold, **loading)
    name, output, threshold = (own.pop(key) for key in ("name", "output", "threshold"))
    if threshold is not None and not math.isfinite(threshold):
        raise EpsballError(f"The threshold must be finite, but it is {threshold}.")
    if own["weights_key"] is not None and own["weights"] is None:
        raise EpsballError("A weights key needs a weights file (--weights).")
    seed, registry, chosen = int(seed), Registry(), choose_device(device)
    with exact_arithmetic(chosen), seeds.forked(chosen, seed, "setup"), ExitStack() as cleanup:
        loaded = load_model(model, registry, trust_code=trust_code, **own)
        loaded.origin["name"] = name or loaded.origin["name"]
        if data is None and (data := loaded.dataset) is None:
            names = ", ".join(claim.name for claim in registry.claims("datasets"))
            raise EpsballError(f"Name the data to evaluate on (--dataset): {names}, or a path.")
        examples = load_examples(data, n, registry, framing=loaded.inputs)
        shard_size = shard_size or default_shard_size(examples.take(0, 1)[0].numel())
        sizes = shard_size, batch_size
        yield Setting(registry, chosen, seed, loaded, examples, *sizes, output, threshold, cleanup)


def counted(name: str, count: object) -> int | None:
    """An optional argument that must be a whole number from 1."""
    if count is None:
        return None
    if not (isinstance(count, Integral) and int(count) >= 1):
        raise EpsballError(f"{name} must be a whole number of at least 1, but it is {count!r}.")
    return int(count)


def default_shard_size(values_an_image: int) -> int:
    return next((size for size in SHARD_SIZES if size * values_an_image <= SHARD_VALUES), 1)
