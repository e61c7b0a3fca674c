"""Times each attack beside every peer that has it, at equal budgets, and compares their strength.

python benchmarks/attacks.py --panel FOLDER [ATTACK ...]    # measure, store and print
python benchmarks/attacks.py                                # print what is stored
"""

import argparse
import json
import logging
import math
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median_low
from unittest.mock import patch

import numpy as np
import torch
from tabulate import tabulate

import epsball
from cases import panel_case
from epsball.evaluation.referee import Referee
from epsball.target.engines import Engines

RESULTS = Path(__file__).parent / "results" / "attacks.json"
MODELS = "mnist_cnn_a_adv", "cifar10_cnn_a_adv4"
EXAMPLES = {1: 12, 250: 250}
"""For each batch size, how many correctly classified examples are attacked."""
LIMIT = 120
REPEAT_UNDER = 0.35
"""A run shorter than this many seconds is made three times, and the fastest counts."""
ROUNDING = 1e-4
"""How far over eps a peer's candidate may be."""


class OutOfTime(Exception):
    pass


@contextmanager
def timing(owner, name, totals):
    """Adds the time spent in a method to `totals`."""
    method = getattr(owner, name)

    def timed(*arguments, **keywords):
        started = time.perf_counter()
        try:
            return method(*arguments, **keywords)
        finally:
            totals[name] += time.perf_counter() - started

    with patch.object(owner, name, timed):
        yield


@contextmanager
def counting(model, limit):
    """Counts the images sent to `model`, and cuts the run at `limit` seconds."""
    sent, deadline = Counter(), time.perf_counter() + limit

    def note(module, inputs):
        sent["images"] += len(inputs[0])
        if time.perf_counter() > deadline:
            raise OutOfTime

    hook = model.register_forward_pre_hook(note)
    try:
        yield sent
    finally:
        hook.remove()


def strength(match, model, x, y, candidates):
    """The success rate and the median distance, judged in the same way for everyone."""
    distance = epsball.Threat(match.norm, 0).distance(x, candidates.detach())
    with torch.no_grad():
        broken = (model(candidates).argmax(1) != y) & (distance <= match.eps * (1 + ROUNDING))
    middle = median_low(distance.where(broken, torch.inf).tolist()) if match.minimal else math.inf
    return {
        "success": float(broken.double().mean()),
        "median": middle if middle < math.inf else None,
    }


def run_ours(match, model, x, y, batch):
    totals = Counter()
    with (
        counting(model, LIMIT) as sent,
        timing(epsball.Search, "run", totals),
        timing(Referee, "submit", totals),
        timing(Engines, "tuned", totals),
    ):
        threat = {"norm": match.norm, "eps": match.eps}
        result = epsball.evaluate(
            model, (x, y), attacks=match.attack, shard_size=batch, device="cpu", **threat
        )
    return {
        "seconds": totals["run"] - totals["submit"] - totals["tuned"],
        "referee": totals["submit"],
        "whole": result.cost.seconds,
        "images": sent["images"] - result.stages[0].forward - result.stages[1].referee,
    } | strength(match, model, x, y, result.adversarial)


def run_peer(match, build, model, x, y, batch, limit):
    attack = build(model, x[:batch])
    torch.manual_seed(0)
    np.random.seed(0)
    try:
        with counting(model, limit) as sent:
            started = time.perf_counter()
            parts = [attack(*part) for part in zip(x.split(batch), y.split(batch), strict=True)]
            seconds = time.perf_counter() - started
    except OutOfTime:
        return {"seconds": limit, "cut": True}
    except (RuntimeError, ValueError) as error:  # A peer that fails is left out of the ratio.
        return {"seconds": LIMIT, "cut": True, "error": str(error)}
    found = strength(match, model, x, y, torch.cat(parts).float())
    return {"seconds": seconds, "images": sent["images"]} | found


def fastest(run, *arguments):
    first = run(*arguments)
    more = [run(*arguments) for _ in range(2 * (first["seconds"] < REPEAT_UNDER))]
    return min([first, *more], key=lambda measured: measured["seconds"])


def measure(match, model, x, y, batch):
    """A peer is cut once it has taken longer than the fastest one before it."""
    peers, limit = [], LIMIT
    for name, build in match.peers:
        peers.append({"name": name} | fastest(run_peer, match, build, model, x, y, batch, limit))
        limit = min(limit, peers[-1]["seconds"])
    return {"ours": fastest(run_ours, match, model, x, y, batch), "peers": peers}


def measure_all(panel, models, wanted, batches, stored):
    from attack_peers import matches

    for name in models:
        case = panel_case(panel, name, 1000, None)
        model, (x, y) = case.model().requires_grad_(False), case.data()
        correct = (model(x).argmax(1) == y).nonzero()[:, 0]
        for match in matches(name.partition("_")[0]):
            attack = match.attack.partition(":")[0]
            for batch in batches if not wanted or attack in wanted else ():
                rows, key = correct[: EXAMPLES[batch]], f"{attack} {match.norm} {name} {batch}"
                stored[key] = {"spec": match.attack} | measure(
                    match, model, x[rows], y[rows], batch
                )
                RESULTS.write_text(
                    json.dumps(stored, separators=(",", ":")).replace("]},", "]},\n")
                )


def best_peer(row):
    return min(row["peers"], key=lambda peer: (peer.get("cut", False), peer["seconds"]))


def ratio(row):
    return best_peer(row)["seconds"] / row["ours"]["seconds"]


def weaker(ours, peer):
    further = (ours["median"] or math.inf) > 1.02 * (peer.get("median") or math.inf)
    return ours["success"] < peer.get("success", 0) - 0.01 or further


def figures(run):
    median = f", {run['median']:.3g}" if run.get("median") else ""
    return "cut" if run.get("cut") else f"{run['success']:.1%}{median}"


def table(stored, batch):
    rows = []
    for key, row in stored.items():
        attack, norm, model, size = key.split()
        ours, peer = row["ours"], best_peer(row)
        times = [f"{1000 * ours[part]:,.0f}" for part in ("seconds", "referee", "whole")]
        if int(size) == batch:
            rows.append(
                [
                    *(f"`{attack}` {norm}", model.partition("_")[0], *times, peer["name"]),
                    *(f"{1000 * peer['seconds']:,.0f}", f"{ratio(row):.2f}x"),
                    *(figures(ours) + " (weaker)" * weaker(ours, peer), figures(peer)),
                    f"{ours['images'] / peer['images']:.2f}" if "images" in peer else "",
                ]
            )
    headers = "Attack", "Model", "Search ms", "Referee ms", "Whole ms", "Peer", "Peer ms", "Ratio"
    return tabulate(rows, (*headers, "Ours", "Theirs", "Images"), "github", disable_numparse=True)


def overview(stored):
    """One row an attack: how many times as fast it is, with a star where it is weaker."""
    rows = {}
    for key, row in stored.items():
        attack, norm, model, batch = key.split()
        cells = rows.setdefault((attack, norm), {"Attack": f"`{attack}` {norm}", "Fastest": set()})
        cells["Fastest"].add(best_peer(row)["name"])
        mark = "*" * weaker(row["ours"], best_peer(row))
        cells[f"{model.partition('_')[0]}, {batch}"] = f"{ratio(row):.2f}{mark}"
    lines = [cells | {"Fastest": ", ".join(sorted(cells["Fastest"]))} for cells in rows.values()]
    return tabulate(lines, "keys", "github", disable_numparse=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attacks", nargs="*")
    parser.add_argument("--panel", type=Path)
    parser.add_argument("--model", choices=MODELS, nargs=1, default=MODELS)
    parser.add_argument("--batch", type=int, choices=list(EXAMPLES), nargs=1, default=EXAMPLES)
    given = parser.parse_args()
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if given.panel:
        torch.set_num_threads(1)
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        RESULTS.parent.mkdir(exist_ok=True)
        measure_all(given.panel, given.model, given.attacks, given.batch, stored)
    for batch in EXAMPLES:
        if ratios := [ratio(row) for key, row in stored.items() if key.endswith(f" {batch}")]:
            print(f"\nBatch {batch}: {geometric_mean(ratios):.2f}x, at least {min(ratios):.2f}x\n")
            print(table(stored, batch))
    print(f"\n{overview(stored)}")
    print(f"\nGeometric mean: {geometric_mean(map(ratio, stored.values())):.2f}x")


if __name__ == "__main__":
    main()
