"""A worker that `launcher.hire` started. It ends with its leader, however that ends."""

import gc
import json
import os
import shutil
import sys
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from epsball.importing import imported


def _listen(orders: SimpleQueue[Any]) -> None:
    """The leader holds the other end of standard input, and writes one line."""
    pipe = os.fdopen(0, "rb", buffering=0)
    if (line := pipe.readline()).endswith(b"\n"):
        orders.put(given := json.loads(line))
        pipe.read(1)
        shutil.rmtree(given[0], ignore_errors=True)
    os._exit(1)


def main() -> None:
    orders: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_listen, args=[orders], daemon=True).start()
    imported("epsball.evaluation.request")
    gc.freeze()
    from epsball.workers.local import follow

    folder, rank, size, threads, sys.path[:] = orders.get()
    try:
        follow(Path(folder), rank, size, threads)
    except Exception:
        sys.exit(1)  # The leader has the reason, and shows it.


if __name__ == "__main__":
    main()
