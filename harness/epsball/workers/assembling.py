"""Turns the argument `workers` into a team."""

from contextlib import AbstractContextManager, nullcontext
from numbers import Integral
from typing import Literal

from epsball.errors import EpsballError
from epsball.workers.launcher import MOST_WORKERS
from epsball.workers.local import Job, started
from epsball.workers.team import Team

Workers = int | Literal["torchrun"] | None


def assembled(workers: Workers, job: Job) -> AbstractContextManager[Team]:
    """This process's place in the team. The workers that it starts run `job`, and so must it."""
    if workers == "torchrun":
        from epsball.workers.cluster import joined

        return joined()
    if workers is not None and not (isinstance(workers, Integral) and 1 <= workers <= MOST_WORKERS):
        raise EpsballError(f"workers is from 1 to {MOST_WORKERS}, or 'torchrun', not {workers!r}.")
    return started(int(workers), job) if workers and workers > 1 else nullcontext(Team())
