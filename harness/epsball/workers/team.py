"""The workers of one job. They agree through a `torch.distributed` store; the first one leads."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from epsball.errors import EpsballError, brief

if TYPE_CHECKING:
    from torch.distributed import Store

PAUSE = 0.02
"""Seconds between looks at the store. Its own waits would not hear Ctrl-C, or see a death."""


class WorkerError(EpsballError):
    """Another worker failed, died or cannot be reached."""


class Team:
    """One worker alone."""

    rank, size = 0, 1
    place = 0
    """Its number among the workers of its machine."""
    scratch: Path | None = None
    """A place for temporary files that is cleared even if the leader is killed."""
    all_return = True
    """Whether every worker has a caller that waits for the result."""

    @property
    def leads(self) -> bool:
        return not self.rank

    def device(self, asked: str | torch.device | None) -> str | torch.device | None:
        """A GPU for each worker, unless one is named."""
        any_gpu = asked is None or str(asked) == "cuda"
        if self.size > 1 and any_gpu and torch.cuda.is_available():
            return f"cuda:{self.place % torch.cuda.device_count()}"
        return asked

    def hear(self, word: str = "") -> str:
        """The leader's `word`. The others wait for it."""
        return word

    def share_out(
        self, tasks: Sequence[int], work: Callable[[int], None], finished: Callable[[int], None]
    ) -> None:
        """Some worker calls `work` on each task. The leader calls `finished` on all of them."""
        for task in tasks:
            work(task)
            finished(task)

    def meet(self) -> None:
        """The leader waits for the others to get here."""


class Crew(Team):
    """Several workers. A subclass knows how they were started, and so how to see one die."""

    def __init__(self, store: Store, rank: int, size: int, place: int) -> None:
        self.store, self.rank, self.size, self.place = store, rank, size, place
        self._keys = (f"step/{number}" for number in count())

    def missing(self) -> str | None:
        """What became of a worker that is gone."""
        return None

    def check(self) -> None:
        # A worker reports its failure before it exits, so the store is read second.
        missing = self.missing()
        if self.store.check(["failure"]):
            raise WorkerError(self.store.get("failure").decode())
        if missing:
            raise WorkerError(missing)

    def wait(self, ready: Callable[[], bool]) -> None:
        while not ready():
            try:
                self.check()
            except WorkerError:
                if not ready():  # A worker may have left because its part was done.
                    raise
            time.sleep(PAUSE)

    def hear(self, word: str = "") -> str:
        key = next(self._keys)
        if self.leads:
            self.store.set(key, word)
        self.wait(lambda: self.store.check([key]))
        return self.store.get(key).decode()

    def share_out(
        self, tasks: Sequence[int], work: Callable[[int], None], finished: Callable[[int], None]
    ) -> None:
        key, heard = next(self._keys), 0

        def all_heard() -> bool:
            nonlocal heard
            while self.store.check([f"{key}/{heard + 1}"]):
                heard += 1
                finished(int(self.store.get(f"{key}/{heard}")))
            return heard == len(tasks)

        while (place := self.store.add(f"{key}/taken", 1)) <= len(tasks):
            self.check()
            work(tasks[place - 1])
            self.store.set(f"{key}/{self.store.add(f'{key}/done', 1)}", str(tasks[place - 1]))
            if self.leads:
                all_heard()
        if self.leads:
            self.wait(all_heard)

    def meet(self) -> None:
        key = next(self._keys)
        self.store.add(key, 1)
        if self.leads:
            self.wait(lambda: self.store.add(key, 0) == self.size)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Tells the others of a failure inside, so that none of them waits for this worker."""
        try:
            yield
        except torch.distributed.DistError as error:
            raise WorkerError(f"The workers lost contact ({brief(error)}).") from error
        except BaseException as error:
            if isinstance(error, RuntimeError) or isinstance(error.__cause__, RuntimeError):
                time.sleep(10 * PAUSE)
                with suppress(RuntimeError):
                    self.check()  # A step taken together fails here when another worker has gone.
            reason = str(error) if isinstance(error, EpsballError) else f"{brief(error)}."
            with suppress(RuntimeError):  # The first failure stands, and the store may be gone.
                self.store.compare_set("failure", "", f"Worker {self.rank} stopped. {reason}")
            raise
