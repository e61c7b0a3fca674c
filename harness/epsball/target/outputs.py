"""Finds the class scores in whatever a model returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from epsball.errors import EpsballError, some


@dataclass(frozen=True)
class Reading:
    """How to read one model's output."""

    key: str | None = None
    """Which part holds the scores, when the output is not a bare tensor."""
    threshold: float | None = None
    """For a single output: the value above which the class is 1."""
    probabilities: bool = False
    labels: int | None = None
    """For a model that returns only a label: how many classes there are."""

    def scores(self, output: object, n: int) -> Tensor:
        """The model's own scores, one column a class, in float32 or better."""
        scores = as_rows(parts_of(output)[self.key], n)
        if scores is None:
            raise EpsballError(
                f"The model did not return one row of scores for each of {n} images."
            )
        return self.table(scores)

    def table(self, scores: Tensor) -> Tensor:
        if self.labels:
            return (scores.long() == torch.arange(self.labels, device=scores.device)).float()
        if scores.dtype != torch.float64:
            scores = scores.float()
        if self.threshold is None:
            return scores
        return torch.cat([torch.full_like(scores, self.threshold), scores], 1)

    def logits(self, scores: Tensor) -> Tensor:
        """Scores in the same order, on a scale that suits a search."""
        if not self.probabilities:
            return scores
        tiny = torch.finfo(scores.dtype).tiny
        if self.threshold is None:
            return (scores + tiny).log()
        return (scores + tiny).log() - (1 - scores + tiny).log()


def parts_of(output: Any) -> dict[str | None, object]:
    """The pieces of an output by name or position. A bare array is the piece `None`."""
    if isinstance(output, Tensor):
        return {None: output}
    if hasattr(output, "logits"):
        return {**(output if isinstance(output, Mapping) else {}), "logits": output.logits}
    if isinstance(output, Mapping):
        return {str(key): value for key, value in output.items()}
    if isinstance(output, Sequence):
        return {str(position): value for position, value in enumerate(output)}
    return {None: output}


def as_rows(part: object, n: int) -> Tensor | None:
    """`part` as (n, classes), allowing for axes of size one and a squeezed batch of one."""
    if not isinstance(part, Tensor):
        return None
    if part.ndim == 2 and len(part) == n:
        return part
    if part.ndim < 2:
        return part.reshape(n, -1) if n == 1 or part.numel() == n else None
    single_axis = sum(size > 1 for size in part.shape[1:]) <= 1
    return part.reshape(n, -1) if len(part) == n and single_axis else None


def choose_part(
    tables: Mapping[str | None, Tensor], y: Tensor, classes: int | None, asked: str | None
) -> str | None:
    """The key of the logits among `tables`, the parts of an output that have the right shape."""
    listed = some(f"{key} with {table.shape[1]} columns" for key, table in tables.items())
    if not tables:
        raise EpsballError("The model must return a tensor of shape (images, classes).")
    if asked is not None:
        if asked not in tables:
            parts = "is one tensor" if None in tables else f"has the parts {listed}"
            raise EpsballError(f"There is no output {asked!r}. The model's output {parts}.")
        return asked
    if "logits" in tables:
        return "logits"
    floats = {key: table for key, table in tables.items() if table.is_floating_point()} or tables
    fitting = [key for key, table in floats.items() if classes in (None, max(table.shape[1], 2))]
    if len(floats) == 1 or len(fitting) == 1:
        return fitting[0] if fitting else next(iter(floats))
    # Features do not predict the labels by their argmax, so a clear winner is the logits.
    hits = {key: int((floats[key].argmax(1) == y).sum()) for key in fitting}
    ranked = sorted(hits, key=hits.__getitem__, reverse=True)
    if ranked and hits[ranked[0]] >= 1.5 * hits[ranked[1]] + 2:
        return ranked[0]
    raise EpsballError(
        f"It is not clear which of the model's outputs holds the logits: {listed}. "
        "Choose one with output=KEY (--output KEY)."
    )
