"""Workers that `torchrun` started, on any number of machines."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from threading import Event, Thread

import torch.distributed as dist

from epsball.errors import EpsballError, brief
from epsball.workers.team import Crew, Team

BEAT = 1.0
SILENCE = float(os.environ.get("EPSBALL_SILENCE", "30"))
"""Seconds without a beat after which a worker counts as dead. A lost machine sends no word."""
ARRIVAL = 600.0
"""The same before its first beat, since a cluster can be slow to import torch."""

_jobs = count()


class ClusterCrew(Crew):
    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        super().__init__(store, rank, size, int(os.environ.get("LOCAL_RANK", "0")))
        watched = range(1, size) if self.leads else [0]
        self._heard = dict.fromkeys(watched, (0, time.monotonic()))
        self._looked = time.monotonic()

    def beat(self, stop: Event) -> None:
        with suppress(RuntimeError):  # The main thread words a lost store.
            while self.store.add(f"beats/{self.rank}", 1) and not stop.wait(BEAT):
                pass

    def missing(self) -> str | None:
        if (now := time.monotonic()) < self._looked + BEAT:
            return None
        self._looked = now
        for rank, (known, since) in self._heard.items():
            if (beats := self.store.add(f"beats/{rank}", 0)) > known:
                self._heard[rank] = beats, now
            elif known and now > since + SILENCE:
                self._looked = 0
                return f"Worker {rank} died, or has been out of reach for {now - since:.0f} s."
            elif now > since + ARRIVAL:
                return f"Worker {rank} never joined. To run in one process, give --workers 1."
        return None


@contextmanager
def joined() -> Iterator[Team]:
    """Every process of the launch must enter it."""
    try:
        store, rank, size = next(dist.rendezvous("env://"))
    except (ValueError, RuntimeError) as error:
        raise EpsballError(f"Cannot join the workers of torchrun ({brief(error)}).") from error
    # The store outlives both a job and a restart by torchrun.
    name = f"epsball/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{next(_jobs)}"
    crew, stop = ClusterCrew(dist.PrefixStore(name, store), rank, size), Event()
    (heart := Thread(target=crew.beat, args=[stop], daemon=True)).start()
    try:
        with crew.reporting():
            yield crew
            crew.meet()
    finally:
        stop.set()
        heart.join(BEAT)
