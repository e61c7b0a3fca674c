"""One model in a comparison, with its run under each attack."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from epsball.errors import EpsballError
from epsball.evaluation.result import Result
from epsball.records.run import RunRecord
from epsball.reporting.result import scope
from epsball.threat.props import Prop


@dataclass(frozen=True)
class Contender:
    """Its masks have one entry an example, and are on the CPU."""

    name: str
    runs: dict[str, Result]
    """By the name of the attack or the suite."""
    reopening: dict[str, Any] = field(default_factory=dict)
    """The keywords of `reopened` that load its model and data."""

    @property
    def first(self) -> Result:
        return next(iter(self.runs.values()))

    @property
    def record(self) -> RunRecord:
        return self.first.record

    @cached_property
    def breaks(self) -> Tensor:
        """One row for each run."""
        return torch.stack([run.broken.cpu() for run in self.runs.values()])

    @cached_property
    def robust(self) -> Tensor:
        """Under all of its runs."""
        return torch.stack([run.robust.cpu() for run in self.runs.values()]).all(0)

    @cached_property
    def correct(self) -> Tensor:
        return self.robust | self.breaks.any(0)

    @property
    def robust_accuracy(self) -> float | None:
        """Under all of its runs. A random model's is at most the lowest of their mean chances."""
        figures = [run.robust_accuracy for run in self.runs.values()]
        if None in figures:
            return None
        return min(
            f for f in [*figures, *[share(self.robust)] * (len(figures) > 1)] if f is not None
        )


def share(mask: Tensor) -> float:
    return int(mask.sum()) / len(mask)


def check_alike(runs: list[tuple[str, Result]]) -> None:
    """Refuses runs whose verdicts do not answer the same questions."""
    first, model = runs[0]
    for name, run in runs:
        ours, theirs = model.record, run.record
        if not theirs.attacked:
            raise EpsballError(f"{name} ran no attack, so there is nothing to compare.")
        if ours.data.digest != theirs.data.digest or ours.threat != theirs.threat:
            what = "threat" if ours.data.digest == theirs.data.digest else "examples"
            raise EpsballError(
                f"{first} ({scope(ours)}) and {name} ({scope(theirs)}) do not have the same {what}."
            )
        aims = [[] if r.target is None else r.target.tolist() for r in (model, run)]
        if aims[0] != aims[1]:
            raise EpsballError(f"{first} and {name} do not have the same targets.")
        poses = [(record.seed, record.shard_size) for record in (ours, theirs)]
        if isinstance(run.threat, Prop) and poses[0] != poses[1]:
            raise EpsballError(
                f"{first} and {name} drew other poses: their seeds or shards differ."
            )
