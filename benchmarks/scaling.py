"""Time and peak memory of `epsball evaluate` on n and on ten times n examples, for each source.

The model is linear and the attack is FGSM, so reading and keeping the data is most of the work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

MODEL = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10))
"""
SOURCES = {
    ".npz": ["{}/plain.npz"],
    ".npz, with --out": ["{}/plain.npz", "--out", "{}/run"],
    "compressed .npz": ["{}/packed.npz"],
    "folder": ["{}/images"],
    "CSV": ["{}/list.csv"],
    "cifar10": ["cifar10"],
}


def write_data(folder, n, files):
    images = np.random.default_rng(0).integers(256, size=(n, 32, 32, 3), dtype=np.uint8)
    labels, lines = np.arange(n) % 10, ["path,label"]
    for number, (image, label) in enumerate(zip(images, labels, strict=True) if files else ()):
        (folder / f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"images/{label}/{number}.png")
        lines.append(f"images/{label}/{number}.png,{label}")
    folder.mkdir(exist_ok=True)
    (folder / "list.csv").write_text("\n".join(lines))
    (folder / "net.py").write_text(MODEL)
    np.savez(folder / "plain.npz", images=images, labels=labels)
    np.savez_compressed(folder / "packed.npz", images=images, labels=labels)


def measure(folder, source, n):
    """Seconds, and the peak resident memory in MiB as Linux counts it."""
    command = [sys.executable, "-m", "epsball", "evaluate", f"{folder}/net.py:build", "-n", str(n)]
    command += ["--attack", "fgsm", "--eps", "8/255", "--device", "cpu", "--dataset"]
    command += [part.format(folder) for part in source]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=1000)
    parser.add_argument("--source", action="append", choices=SOURCES)
    arguments = parser.parse_args()
    names = arguments.source or list(SOURCES)
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        folders = {n: Path(scratch, str(n)) for n in (arguments.n, 10 * arguments.n)}
        for n, folder in folders.items():
            write_data(folder, n, files=bool({"folder", "CSV"} & set(names)))
        rows = []
        for name in names:
            small, large = (measure(folder, SOURCES[name], n) for n, folder in folders.items())
            rows.append([name])
            for few, many in zip(small, large, strict=True):
                rows[-1] += [few, many, many / few]
    headers = "Data", "s, n", "s, 10 n", "Ratio", "MiB, n", "MiB, 10 n", "Ratio"
    print(tabulate(rows, headers, "github", ("", ".1f", ".1f", ".1f", ".0f", ".0f", ".2f")))


if __name__ == "__main__":
    main()
