"""Free adversarial training, in which one backward pass serves both the weights and the attack."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from epsball import Batch, Count, Positive, TrainingDefense


class _Carried(nn.Module):
    """The perturbation that passes from batch to batch. It has as many rows as the longest."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.delta, self.point = torch.zeros_like(x[:0]), x[:0]

    def get_extra_state(self) -> Tensor:
        return self.delta

    def set_extra_state(self, state: Tensor) -> None:
        self.delta = state.to(self.delta, copy=True)


@dataclass(frozen=True)
class FreeTraining(TrainingDefense):
    """Replays each batch, and steps the attack with each update's gradient (Shafahi et al. 2019).

    `step_size` is in pixel units at the full training eps, and defaults to eps.
    """

    repeats: Count = 8
    step_size: Positive | None = None

    def replays(self) -> int:
        return self.repeats

    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> nn.Module:
        return _Carried(x)

    def loss(self, batch: Batch) -> Tensor:
        carried, n = self._carried(batch), len(batch.x)
        if len(carried.delta) < n:
            more = torch.zeros_like(batch.x[len(carried.delta) :])
            carried.delta = torch.cat([carried.delta, more])
        carried.point = (batch.x + carried.delta[:n]).clamp(0, 1).requires_grad_()
        return cross_entropy(batch.model(carried.point), batch.y)

    @contextmanager
    def around_update(self, batch: Batch) -> Iterator[None]:
        yield
        carried, n, threat = self._carried(batch), len(batch.x), batch.threat
        assert carried.point.grad is not None
        size = batch.ramp * self.step_size if self.step_size else threat.eps
        step = size * threat.norm.steepest(carried.point.grad.nan_to_num(0, 0, 0))
        carried.delta[:n] = threat.norm.project(carried.delta[:n] + step, threat.eps)

    def _carried(self, batch: Batch) -> _Carried:
        return cast(_Carried, batch.kept[type(self).__name__])
