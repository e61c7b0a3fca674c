"""Says how to go on after a stop that the next run can get past."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EDQUOT, EFBIG, EIO, ENOSPC
from pathlib import Path

from epsball.errors import EpsballError, PluginError
from epsball.workers.team import WorkerError


@contextmanager
def advising(out: str | os.PathLike[str] | None, finished: str) -> Iterator[None]:
    """`finished` is a pattern for the files in `out` that hold finished work."""
    advice = f"What is finished is kept in {out}. Run the same command again to go on."
    try:
        yield
    except KeyboardInterrupt as stop:
        stop.add_note(advice if out else "Nothing is kept. With --out, a run can be resumed.")
        raise
    except EpsballError as error:
        full_disk = getattr(error.__context__, "errno", None) in (ENOSPC, EDQUOT, EFBIG, EIO)
        mishap = full_disk or isinstance(error, PluginError | WorkerError)
        if out and mishap and any(Path(out).glob(finished)):
            error.add_note(advice)
        raise
