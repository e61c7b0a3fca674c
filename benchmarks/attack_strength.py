"""Measures the strength of the sparse, black-box, transfer and physical attacks.

python benchmarks/attack_strength.py --panel FOLDER [SECTION ...]    # measure, store and print
python benchmarks/attack_strength.py                                 # print what is stored
"""

import argparse
import json
import warnings
from pathlib import Path

import torch
from tabulate import tabulate

import epsball
from cases import panel_case
from epsball import Threat

RESULTS = Path(__file__).parent / "results" / "attack_strength.json"
SMALL = "cifar10_cnn_a_adv4", "cifar10_resnet2b"
UNDEFENDED = "mnist_eran_convsmall_standard", "cifar10_resnet20_standard"
SEEDS = 0, 1, 2


def spec(panel, name):
    return f"{panel / 'panel.py'}:{name}"


def evaluate(panel, name, n, **settings):
    return epsball.evaluate(
        spec(panel, name), name.partition("_")[0], n=n, device="cpu", **settings
    )


def standard(panel, name, n, norm, eps):
    results = [evaluate(panel, name, n, norm=norm, eps=eps, seed=seed) for seed in SEEDS]
    return [[int(result.robust.sum()), result.cost.passes] for result in results]


def l1_peer(panel):
    from contenders import PEER, run_peer

    for eps, n in ((4, 200), (12, 250)):
        for name in SMALL:
            run = run_peer(panel_case(panel, name, n, Threat("L1", eps)), "standard", "cpu")[0][
                PEER
            ]
            yield {"Model": name, "n": n, "eps": eps, "Left": run.survivors, "Passes": run.passes}


def l1(panel):
    for peer in json.loads(RESULTS.read_text())["l1-peer"]:
        left, passes = zip(
            *standard(panel, peer["Model"], peer["n"], "L1", peer["eps"]), strict=True
        )
        yield {key: peer[key] for key in ("Model", "n", "eps")} | {
            "pyautoattack leaves": peer["Left"],
            "standard leaves": ", ".join(map(str, left)),
            "Fewer passes": ", ".join(f"{peer['Passes'] / count:.1f}x" for count in passes),
        }


def l0_peer(panel):
    from attack_peers import al

    peers = {
        "sigma_zero": al("sigma_zero", num_steps=1000),
        "fmn": al("fmn", 0, steps=1000),
        "pdpgd": al("pdpgd", 0),
        "vfga": al("vfga", targeted=False),
    }
    for name in (*SMALL, "mnist_madry_tiny"):
        case = panel_case(panel, name, 100, Threat("L0", 0))
        model, (x, y) = case.model().requires_grad_(False), case.data()
        x, y = x[correct := model(x).argmax(1) == y], y[correct]
        distances = {}
        for peer, (_, build) in peers.items():
            found = build(model, x)(x, y).detach()
            broken = model(found).argmax(1) != y
            distances[peer] = case.threat.distance(x, found).where(broken, torch.inf)
        for eps in (3, 6, 12):
            theirs = {peer: int((distance > eps).sum()) for peer, distance in distances.items()}
            yield {"Model": name, "n": case.n, "eps": eps} | theirs


def l0(panel):
    for peer in json.loads(RESULTS.read_text())["l0-peer"]:
        runs = standard(panel, peer["Model"], peer["n"], "L0", peer["eps"])
        yield peer | {"standard": ", ".join(str(left) for left, _ in runs), "Passes": runs[0][1]}


def queries(panel):
    for name in UNDEFENDED:
        for attack, threat in (
            ("square:queries=10000", {}),
            ("simba", {"norm": "L2", "eps": 3}),
            ("simba:basis=pixel", {"norm": "L2", "eps": 3}),
        ):
            result = evaluate(panel, name, 100, attacks=attack, **threat)
            curve = dict(result.success_by_queries)
            rates = {
                f"{q:,}": f"{curve.get(q, result.success_rate):.1%}" for q in (100, 1000, 10_000)
            }
            about = {"Model": name, "Attack": attack, "Threat": str(result.threat)}
            yield about | rates | {"Median": result.record.success.queries.median}


def transfer(panel):
    groups = {
        ("mnist_eran_convsmall_standard", 0.2): (
            "mnist_wong2018_convex_01",
            "mnist_salman_mlp_convex_01",
            "mnist_cnn_a_adv",
        ),
        ("cifar10_resnet20_standard", 8 / 255): (
            "cifar10_resnet2b",
            "cifar10_cnn_a_adv4",
            "cifar10_wong2018_convex_l2",
        ),
    }
    for (victim, eps), names in groups.items():
        for chosen in (*([name] for name in names), names):
            row = {"Model": victim, "eps": f"{eps:.3g}", "Surrogate": " + ".join(chosen)}
            surrogates = ",".join(spec(panel, name) for name in chosen)
            for momentum in (0, 1):
                attack = f"transfer:surrogate=[{surrogates}],attack=mi-fgsm:momentum={momentum}"
                result = evaluate(panel, victim, 200, attacks=attack, eps=eps)
                row[f"Momentum {momentum}"] = f"{result.success_rate:.1%}"
            yield row
        result = evaluate(panel, victim, 200, attacks="substitute", eps=eps)
        yield row | {
            "Surrogate": "substitute",
            "Momentum 0": "",
            "Momentum 1": f"{result.success_rate:.1%}",
        }


def physical(panel):
    single = "texture:poses=1,steps=100"
    usual = [("patch", "patch"), ("texture", "texture"), (single, "texture")]
    upright = [(attack, "texture:rotation=30") for attack in ("texture", single)]
    for name, runs in zip(UNDEFENDED, (usual + upright, usual), strict=True):
        for attack, norm in runs:
            result = evaluate(panel, name, 1000, attacks=attack, norm=norm, target=2)
            yield {"Model": name, "Attack": attack, "Threat": norm} | {
                "Success": f"{result.success_rate:.1%}",
                "Random": f"{result.control_rate:.1%}",
            }
            if name == UNDEFENDED[1] and attack != single:
                result.save_pictures(RESULTS.parent / attack)


SECTIONS = {
    "l1-peer": l1_peer,
    "l1": l1,
    "l0-peer": l0_peer,
    "l0": l0,
    "queries": queries,
    "transfer": transfer,
    "physical": physical,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--panel", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for section in given.sections or SECTIONS:
        if given.panel:
            stored[section] = list(SECTIONS[section](given.panel))
            RESULTS.write_text(json.dumps(stored, indent=1) + "\n")
        print(f"\n{section}\n\n{tabulate(stored[section], 'keys', 'github')}")


if __name__ == "__main__":
    main()
