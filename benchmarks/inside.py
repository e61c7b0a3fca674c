"""The share of `standard`'s time on ResNet-20 that is spent in the model, forward and backward."""

import argparse
import cProfile
import pstats
from dataclasses import replace
from pathlib import Path

import torch

import cases
from contenders import run_epsball


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panel", type=Path, required=True)
    torch.set_num_threads(1)
    (case,) = (case for case in cases.linf(parser.parse_args().panel) if "resnet20" in case.name)
    run_epsball(replace(case, n=2), "standard", 0, "cpu")
    profile = cProfile.Profile()
    run = profile.runcall(run_epsball, case, "standard", 0, "cpu")[0]
    times = pstats.Stats(profile).stats
    entries = {("subject.py", "call"), ("graph.py", "_engine_run_backward")}
    inside = sum(t[3] for (file, _, name), t in times.items() if (Path(file).name, name) in entries)
    print(f"{inside / run.seconds:.0%} of {run.seconds:.1f} s")


if __name__ == "__main__":
    main()
