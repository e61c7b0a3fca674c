"""Turns the user's `target` into each shard's goal."""

from dataclasses import dataclass
from numbers import Integral
from typing import Final

import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.guard import Undetected
from epsball.errors import EpsballError
from epsball.goals import Goal, LeastLikely, Targeted, Untargeted
from epsball.loading.examples import class_indices
from epsball.records.run import RunRecord, TargetRecord

RANDOM: Final = "random"
LEAST_LIKELY: Final = "least-likely"
GIVEN: Final = "given"


@dataclass(frozen=True)
class Aim:
    target: TargetRecord = None
    """As a record stores it: a class, `random`, `least-likely`, or `given` for one an example."""
    each: Tensor | None = None
    """The given classes, or for `random` a uniform draw for each example."""

    @property
    def name(self) -> str:
        return Untargeted.name if self.target is None else Targeted.name

    @property
    def highest(self) -> int:
        """The highest class that it names."""
        if self.target == GIVEN and self.each is not None:
            return int(self.each.max())
        return self.target if isinstance(self.target, int) else 0

    def goal(self, y: Tensor, start: int, classes: int) -> Goal:
        """The goal for the examples from number `start`, whose labels are `y`."""
        if self.target is None:
            return Untargeted(y)
        if isinstance(self.target, int):
            return Targeted(y, torch.full_like(y, self.target))
        if self.each is None:
            return LeastLikely(y, y)
        each = self.each[start : start + len(y)].to(y.device)
        if self.target == RANDOM:
            each = (y + 1 + (each * (classes - 1)).long()) % classes
        return Targeted(y, each)


def choose_aim(target: object, n: int, seed: int) -> Aim:
    if isinstance(target, str):
        word = target.strip().lower().replace("_", "-")
        if word == LEAST_LIKELY:
            return Aim(LEAST_LIKELY)
        if word == RANDOM:
            draws = torch.empty(n, dtype=torch.float64, device="cpu")
            return Aim(RANDOM, draws.uniform_(generator=seeds.portable(seed, "targets")))
        target = int(word) if word.isdecimal() else target
    elif getattr(target, "shape", None) == ():
        target = target.item()  # type: ignore[attr-defined]
    if target is None:
        return Aim()
    if isinstance(target, Integral) and not isinstance(target, bool) and int(target) >= 0:
        return Aim(int(target))
    if isinstance(target, str) or not hasattr(target, "__len__"):
        raise EpsballError(
            f"The target must be a class number from 0, {RANDOM} or {LEAST_LIKELY}, not {target!r}."
        )
    if len(target) < n:
        raise EpsballError(f"There are {len(target)} targets for {n} examples.")
    return Aim(GIVEN, class_indices(target, "targets")[:n].cpu())


def recorded_goal(record: RunRecord, y: Tensor, shard: dict[str, Tensor]) -> Goal:
    """The goal of a stored shard, whose labels are `y`."""
    if record.detection:
        return Undetected(y)
    if not isinstance(record.target, str):
        return Aim(record.target).goal(y, 0, record.model.classes)
    return Targeted(y, class_indices(shard["target"], "targets").to(y.device))
