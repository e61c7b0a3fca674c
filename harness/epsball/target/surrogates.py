"""Models that an attack searches on in place of the evaluated one. Their passes count apart."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor, nn

from epsball.errors import EpsballError
from epsball.target.borrow import borrowed
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.meter import Chunker, Meter
from epsball.target.probe import examine
from epsball.target.subject import Subject


class Surrogates:
    def __init__(self, victim: Subject, x: Tensor, y: Tensor, cleanup: ExitStack) -> None:
        self.meter = Meter()
        self._victim, self._x, self._y, self._cleanup = victim, x, y, cleanup

    def adopt(self, module: nn.Module) -> Target:
        victim = self._victim
        try:
            module = self._cleanup.enter_context(borrowed(module, victim.device))
            subject = examine(module, self._x, self._y, classes=victim.classes)
        except EpsballError as error:
            raise EpsballError(f"a surrogate cannot be used. {error}") from error
        self.meter.count(subject.meter.forward, subject.meter.backward)
        subject.chunker.size = min(subject.chunker.size, victim.chunker.size)
        return self._target(replace(subject, meter=self.meter, findings=victim.findings))

    def mean_of(self, members: Sequence[Target]) -> Target:
        if len(members) == 1:
            return members[0]
        victim = self._victim
        size = max(1, min(member.batch_size for member in members) // len(members))
        subject = Subject(
            _Mean([member.tuned() for member in members]),
            victim.device,
            self._x.dtype,
            Chunker(size, victim.findings),
            victim.findings,
            classes=victim.classes,
            random=any(member.random for member in members),
        )
        return self._target(subject)  # Each member counts its own passes.

    def _target(self, subject: Subject) -> Target:
        return Target(subject, Engines(subject, self._x))


class _Mean(nn.Module):
    def __init__(self, members: list[Target]) -> None:
        super().__init__()
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(0)
