"""A worker that `workers.local` started. It ends with its leader, however that ends."""

import os
import shutil
import sys
from pathlib import Path
from threading import Thread


def _leave_with_leader() -> None:
    os.read(0, 1)  # The leader holds the other end, and never writes.
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(1)


def main() -> None:
    Thread(target=_leave_with_leader, daemon=True).start()
    from epsball.workers.local import follow

    try:
        follow(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    except Exception:
        sys.exit(1)  # The leader has the reason, and shows it.


if __name__ == "__main__":
    main()
