"""What a certifier is given: the model's insides, and the examples to prove."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from epsball.evaluation.search import Search
from epsball.target.meter import Chunker
from epsball.target.subject import Subject
from epsball.threat.ball import Threat


@dataclass(frozen=True)
class WhiteBox:
    """The user's own model, for a certifier to read. It must be left unchanged."""

    _subject: Subject

    @property
    def module(self) -> nn.Module:
        """In eval mode, with any normalisation in front."""
        return self._subject.module

    @property
    def batch_size(self) -> int:
        return self._subject.chunker.size

    def __call__(self, x: Tensor) -> Tensor:
        """The scores that the referee compares, one column a class. Its passes are counted."""
        return self._subject.scores(x)


@dataclass(frozen=True)
class Task:
    """Correctly classified examples, one a row. Indexing selects rows."""

    model: WhiteBox
    prepared: Any
    """What the certifier's `prepare` returned."""
    search: Search
    """The same rows as an attack sees them: for counterexamples, draws, flags and notes."""
    fixed: bool
    """Whether only the verdict at `threat.eps` is wanted, and no larger radius."""
    _advance: Callable[[float], None]

    def __len__(self) -> int:
        return len(self.search)

    def __getitem__(self, rows: Tensor | slice) -> Task:
        return replace(self, search=self.search[rows])

    @property
    def x(self) -> Tensor:
        return self.search.x

    @property
    def y(self) -> Tensor:
        return self.search.y

    @property
    def threat(self) -> Threat:
        return self.search.threat

    def in_batches(self, size: int, work: Callable[[Task], Tensor]) -> Tensor:
        """Joins `work` on batches of rows. It shows progress, and splits when memory runs out."""

        def one(rows: slice) -> tuple[Tensor]:
            result = work(self[rows])
            self._advance(rows.stop / len(self))
            return (result,)

        return Chunker(max(1, size), self.model._subject.findings).map(len(self), one)[0]
