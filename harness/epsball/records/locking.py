"""Keeps two runs out of one folder. The system lifts the lock of a process that is killed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from epsball.errors import EpsballError
from epsball.records.files import make_folder

DRAFT = re.compile(r"\..+\.(json|safetensors|png|csv)\.\d+\.tmp")
"""What an atomic write leaves when it is killed."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(make_folder(folder) / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise EpsballError(f"Another run is using {folder}. Choose another folder.") from None
    except (OSError, NotImplementedError) as error:
        raise EpsballError(f"Cannot write to {folder}: {error}.") from None
    try:
        for pattern in (".*.tmp", "shards/.*.tmp", "outcomes/.*.tmp"):
            for draft in folder.glob(pattern):
                if DRAFT.fullmatch(draft.name):
                    draft.unlink()
        yield
    finally:
        lock.release()
