"""What can be done about workers before torch is imported: starting them, or seeing `torchrun`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

MOST_WORKERS = 256
Process = subprocess.Popen[bytes]
_waiting: list[Process] = []


def hire(stack: ExitStack) -> Process:
    """A process that imports epsball and waits for a line of orders. It ends with `stack`."""
    if _waiting:
        process = _waiting.pop()
    else:
        paths = os.pathsep.join(os.fspath(Path(path).absolute()) for path in sys.path)
        # In a session of its own, so that Ctrl-C reaches the leader alone.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __package__],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": paths},
            start_new_session=True,
        )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


@contextmanager
def standing_by(workers: int | None) -> Iterator[None]:
    """Starts the other workers early, so that their imports overlap with this process's."""
    with ExitStack() as stack:
        others = workers - 1 if workers and workers <= MOST_WORKERS else 0
        _waiting.extend([hire(stack) for _ in range(others)])
        stack.callback(_waiting.clear)
        yield


def team_of(workers: int | None) -> int | Literal["torchrun"] | None:
    """A command that `torchrun` started joins the other processes."""
    launched = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE") != "1"
    return "torchrun" if workers is None and launched else workers


def leads(workers: object) -> bool:
    return workers != "torchrun" or os.environ["RANK"] == "0"
