"""The one projected-ascent loop. Attacks and training differ in loss, start and step rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from epsball.threat.ball import Region

Loss = Callable[[Tensor, Tensor], Tensor]
"""From logits, and the rows of the whole batch that they belong to, to one loss a row."""


class Slope(NamedTuple):
    """What one gradient evaluation shows at a batch of points."""

    loss: Tensor
    logits: Tensor
    gradient: Tensor


class Objective(Protocol):
    """A loss on a model."""

    def slope(self, point: Tensor, rows: Tensor, /) -> Slope: ...


class Observer(Protocol):
    """Sees every iterate, and may end the search for some rows."""

    def see(self, point: Tensor, logits: Tensor, /) -> Tensor | None:
        """The positions that go on, or None for all of them."""


class StepRule(ABC):
    """Turns a gradient into the next iterate. Tensor attributes hold one row an example."""

    @abstractmethod
    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        """The next iterate, inside `region`. It must leave `point` unchanged."""

    def keep(self, positions: Tensor) -> None:
        """Drops the state of the rows that have left the search."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value[positions])


class Steepest(StepRule):
    """Steps of one size in the norm's steepest direction."""

    def __init__(self, size: float) -> None:
        self.size = size

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        direction = region.threat.norm.steepest(slope.gradient)
        return region.project_(torch.add(point, direction, alpha=self.size))


def ascend(
    objective: Objective,
    region: Region,
    start: Tensor,
    rule: StepRule,
    steps: int,
    observer: Observer | None = None,
) -> tuple[Tensor, Tensor]:
    """Takes `steps` steps. Returns the last iterate, not yet evaluated, and the rows it holds."""
    point, rows = start, torch.arange(len(start), device=start.device)
    for number in range(steps if len(rows) else 0):
        slope = objective.slope(point, rows)
        going = observer.see(point, slope.logits) if observer else None
        if going is not None:
            point, rows = point[going], rows[going]
            if not len(rows):
                break
            region = region[going]
            slope = Slope(*(part[going] for part in slope))
            rule.keep(going)
        point = rule.step(number, point, slope, region)
    return point, rows
