"""Runs the GPU tests, then times the suites and pyautoattack on two robust CIFAR-10 models.

Train the models beforehand:
    epsball train leaderboard/recipes/cifar10_fast_at.toml
    epsball train leaderboard/recipes/cifar10_wide_fast_at.toml
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import torch

from cases import Case
from contenders import PEER, run_epsball, run_peer
from epsball import Threat
from suite_tables import table

ROOT = Path(__file__).parents[1]
GOALS = {"standard": 150, "autoattack": 2}
PASSES_AN_EXAMPLE = 10_000
"""What the two AutoAttacks together spend on an example, if half of the examples survive."""
SPARE = 0.6
"""The share of the time left that is planned for, since small batches fill a GPU less well."""


def passes_a_second(case, device):
    model, x = case.model().to(device), torch.rand(32, 3, 32, 32, device=device, requires_grad=True)
    for repeats in (2, 10):  # The first round warms up.
        started = time.perf_counter()
        for _ in range(repeats):
            float(torch.autograd.grad(model(x).sum(), x)[0].sum())
    return 2 * repeats * len(x) / (time.perf_counter() - started)


def measure(case, seconds, device):
    affordable = SPARE * seconds * passes_a_second(case, device) / PASSES_AN_EXAMPLE
    case = replace(case, n=max(4, min(1000, int(affordable))))
    run_epsball(replace(case, n=2), "standard", 0, device)
    runs = {suite: run_epsball(case, suite, 0, device)[0] for suite in GOALS}
    runs |= run_peer(case, "standard", device)[0]
    for suite, goal in GOALS.items():
        ratio = runs[PEER].seconds / runs[suite].seconds
        print(f"{case.name}: {suite} is {ratio:.1f}x as fast; the goal is {goal}x.", flush=True)
    about = {"model": case.name, "n": case.n, "recorded": None}
    return [about | {"contender": name} | asdict(run) for name, run in runs.items()]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--resnet", default="runs/cifar10_fast_at", help="a training run's folder")
    parser.add_argument("--wide", default="runs/cifar10_wide_fast_at", help="likewise")
    parser.add_argument("--minutes", type=float, default=10, help="n is chosen to fit these")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/gpu.jsonl")
    given = parser.parse_args()
    deadline = time.monotonic() + 60 * given.minutes
    if given.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no GPU here")
    models = {"cifar10_resnet18": given.resnet, "cifar10_wrn_28_10": given.wide}
    cases = [Case(name, spec, 2, Threat("Linf", "8/255")) for name, spec in models.items()]
    for case in cases:  # Whatever is missing should show before the tests, not after.
        case.model(), case.data()
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/gpu"], cwd=ROOT)
    runs = []
    for place, case in enumerate(cases):
        runs += measure(case, (deadline - time.monotonic()) / (len(cases) - place), given.device)
        given.out.write_text("".join(json.dumps(run) + "\n" for run in runs))
    name = "CPU" if given.device == "cpu" else torch.cuda.get_device_name(given.device)
    print(f"\n{name}\n\n{table(runs, timed=True)}")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
