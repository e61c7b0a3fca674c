"""Compares the suites with pyautoattack, and prints survivors, passes and seconds.

python benchmarks/suites.py --panel FOLDER [SECTION ...]    # measure, store and print
python benchmarks/suites.py                                 # print what is stored
"""

import argparse
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

import cases
from contenders import PEER, mean_chance, run_epsball, run_peer
from suite_tables import plot, table

RESULTS = Path(__file__).parent / "results"
PLOT = Path(__file__).parents[1] / "docs" / "convergence.png"
SEEDS = 0, 1, 2


@dataclass(frozen=True)
class Section:
    cases: object
    seeds: dict[str, tuple[int, ...]]
    """The seeds of each of our suites."""
    peer: str | None = "standard"
    """The version of pyautoattack to run beside them."""
    timed: bool = False


SECTIONS = {
    "linf": Section(cases.linf, {"standard": SEEDS, "autoattack": (0,)}, timed=True),
    "linf-more-seeds": Section(cases.linf, {"autoattack": SEEDS[1:]}, peer=None),
    "l2": Section(cases.l2, {"standard": SEEDS}),
    "l2-autoattack": Section(lambda panel: cases.l2(panel)[:2], {"autoattack": SEEDS}, peer=None),
    "held-out": Section(cases.held_out, {"standard": SEEDS}),
    "exact": Section(cases.exact, {"standard:effort=5": SEEDS}, peer=None),
    "random": Section(cases.random, {"standard": SEEDS}, peer="rand"),
}


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def measure(section, case, device, with_peer):
    """Every run of one section on one case."""
    runs = [
        (suite, *run_epsball(case, suite, seed, device))
        for suite, seeds in section.seeds.items()
        for seed in seeds
    ]
    if section.peer and with_peer:
        measured, inputs = run_peer(case, section.peer, device)
        runs += [(name, measured[name], inputs) for name in measured]
    if section.peer == "rand":
        runs = [
            (name, replace(run, survivors=mean_chance(case, inputs, device)), inputs)
            for name, run, inputs in runs
            if name in (PEER, *section.seeds)
        ]
    about = {"model": case.name, "n": case.n, "recorded": case.recorded}
    return [about | {"contender": name} | asdict(run) for name, run, _ in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--panel", type=Path, help="the folder of the reference models")
    parser.add_argument("--ours", action="store_true", help="keep the peer's untimed figures")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    if unknown := set(given.sections) - SECTIONS.keys():
        parser.error(f"no section is called {unknown.pop()}")
    torch.set_num_threads(given.threads)
    for name in given.sections or SECTIONS:
        section, stored = SECTIONS[name], RESULTS / f"suites-{name}.jsonl"
        if given.panel:
            chosen = section.cases(given.panel)
            # One-time imports would otherwise be charged to whichever contender ran first.
            run_epsball(replace(chosen[0], n=2), "standard", 0, given.device)
            runs = []
            for case in chosen:
                keep = given.ours and not section.timed
                theirs = [r for r in read(stored) if r["contender"] not in section.seeds] * keep
                runs += measure(section, case, given.device, with_peer=not keep)
                runs += [run for run in theirs if run["model"] == case.name]
            stored.write_text("".join(json.dumps(run) + "\n" for run in runs))
        runs = read(stored)
        print(f"## {name}\n\n{table(runs, section.timed)}\n", flush=True)
        if section.timed:
            plot(runs, PLOT)


if __name__ == "__main__":
    main()
