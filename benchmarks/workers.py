"""Times one worker and two through the command line, at one thread each, on an idle machine.

python benchmarks/workers.py [ARGUMENTS OF epsball evaluate]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def run(arguments, workers):
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "epsball", "evaluate", *arguments, "--out", folder]
        started = time.perf_counter()
        subprocess.run(
            [*command, "--workers", str(workers)],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - started
        return seconds, json.loads(Path(folder, "record.json").read_text())["shards"]


if __name__ == "__main__":
    (one, expected), (two, found) = (run(sys.argv[1:] or ["mnist-robust"], n) for n in (1, 2))
    print(f"One worker took {one:.1f} s and two {two:.1f} s: {one / two:.2f}x as fast.")
    sys.exit(None if found == expected else "Their shards differ.")
