"""Workers on this machine. The caller leads, and the others are new Python processes."""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist

from epsball.errors import EpsballError, brief
from epsball.workers.launcher import Process, hire
from epsball.workers.team import Crew, Team

Job = Callable[[Team], object]
JOB_FILE = "job.pt"


class LocalCrew(Crew):
    """Its store is a file in a private folder, so it opens no port."""

    all_return = False

    def __init__(self, folder: Path, rank: int, size: int) -> None:
        super().__init__(dist.FileStore(str(folder / "store")), rank, size, rank)
        self.scratch = folder
        self.processes: list[Process] = []

    def missing(self) -> str | None:
        for rank, process in enumerate(self.processes, 1):
            code = process.poll()
            if code is not None and not self.store.check([f"left/{rank}"]):
                cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                return f"Worker {rank} died ({cause})."
        return None


@contextmanager
def started(size: int, job: Job) -> Iterator[Team]:
    """Starts `job` in the other workers, and ends them when the block does."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        before = torch.get_num_threads()
        threads = before if before * size <= _cores() else max(1, before // size)
        _save(job, folder / JOB_FILE)
        crew = LocalCrew(folder, 0, size)
        paths = [os.fspath(Path(path).absolute()) for path in sys.path]
        for rank in range(1, size):
            crew.processes.append(process := hire(stack))
            assert process.stdin is not None
            orders = [os.fspath(folder), rank, size, threads, paths]
            with suppress(BrokenPipeError):  # `missing` says what became of it.
                process.stdin.write(json.dumps(orders).encode() + b"\n")
        torch.set_num_threads(threads)
        stack.callback(torch.set_num_threads, before)
        yield crew


def follow(folder: Path, rank: int, size: int, threads: int) -> None:
    """What each of the other workers does."""
    torch.set_num_threads(threads)
    crew = LocalCrew(folder, rank, size)
    with crew.reporting():
        # The leader wrote this file. Mapping it lets the workers share one copy of any data.
        job = torch.load(folder / JOB_FILE, map_location="cpu", weights_only=False, mmap=True)
        job(crew)
        crew.store.set(f"left/{rank}", "")


def _save(job: Job, path: Path) -> None:
    import cloudpickle

    try:
        torch.save(job, path, pickle_module=cloudpickle)
    except Exception as error:
        raise EpsballError(
            f"The model, the data or a method cannot be sent to the workers ({brief(error)}). "
            "Name it, as in file.py:callable, or use one worker."
        ) from error


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
