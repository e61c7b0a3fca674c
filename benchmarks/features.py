"""Times every feature through the API and the command line, on a small and a large input.

    python benchmarks/features.py [FEATURE ...] [--seed S]

The model is trained on the spot from the seed, and the images are drawn from MNIST by it, so
nothing can have been tuned to either. API times leave out imports, and command times include them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import epsball
from epsball import board

EPS, SMALL, LARGE = 0.1, 20, 2000
RECIPE = f"""
model = "small-cnn"
dataset = "train.npz"
defense = "fast-at"
eps = {EPS}
epochs = 1
lr = 3e-3
validation = 10
"""
MODEL, DATA = "model", "test.npz"


def run(command, function, share=1, **options):
    """A feature that takes the model, the data and `share` of the examples."""
    names = {"attacks": "attack", "defenses": "defense", "train_data": "train-dataset"}
    flags = " ".join(f"--{names.get(key, key)} {value}" for key, value in options.items())

    def count(n):
        return max(4, int(share * n))

    return (
        lambda n: getattr(epsball, function)(MODEL, DATA, n=count(n), out="out", **options),
        lambda n: f"{command} {MODEL} --dataset {DATA} -n {count(n)} {flags} --out out",
    )


def evaluation(share=1, **options):
    return run("evaluate", "evaluate", share, **{"eps": EPS} | options)


def certification(share=1, **options):
    return run("certify", "certify", share, **{"eps": EPS} | options)


def study(name, share=1, **options):
    return run(name, name, share, **options)


FEATURES = {
    "standard": evaluation(),
    "standard, L2": evaluation(norm="L2", eps=1.5),
    "standard, L1": evaluation(0.1, norm="L1", eps=8),
    "autoattack": evaluation(0.01, suite="autoattack"),
    "pgd": evaluation(attacks="pgd"),
    "square": evaluation(0.1, attacks="square:queries=1000"),
    "transformation": evaluation(0.1, defenses="jpeg"),
    "detector": evaluation(0.1, detector="mahalanobis", train_data="train.npz"),
    "ibp": certification(certifier="ibp"),
    "crown": certification(0.25, certifier="crown"),
    "smoothing": certification(0.05, certifier="smoothing", norm="L2", eps=0.25),
    "curve": study("curve", eps=EPS),
    "pictures": study("pictures", eps=EPS),
    "corruptions": study("corruptions"),
    "explain": study("explain", eps=EPS),
    "compare": (
        lambda n: epsball.compare([MODEL, "mnist-robust"], DATA, eps=EPS, n=n, out="out"),
        lambda n: f"compare {MODEL} mnist-robust --dataset {DATA} --eps {EPS} -n {n} --out out",
    ),
    "train": (
        lambda n: epsball.train("recipe.toml", overrides={"n": 5 * n}, out="out"),
        lambda n: f"train recipe.toml --set n={5 * n} --out out",
    ),
    "shift": (
        lambda n: epsball.shift(
            "recipe.toml",
            ["clean", "fog"],
            ["snow"],
            test_data=DATA,
            overrides={"n": n},
            n=n,
            out="out",
        ),
        lambda n: (
            f"shift recipe.toml --train clean --train fog --test snow --test-dataset {DATA} "
            f"--set n={n} -n {n} --out out"
        ),
    ),
    "stored result": (
        lambda n: epsball.evaluate(MODEL, DATA, eps=EPS, n=n, out=f"run{n}"),
        lambda n: f"evaluate {MODEL} --dataset {DATA} --eps {EPS} -n {n} --out run{n}",
    ),
    "verify": (lambda n: epsball.verify(f"run{n}"), lambda n: f"verify run{n}"),
    "table": (lambda n: epsball.table([f"run{n}"], out="out"), lambda n: f"table run{n} --out out"),
    "leaderboard add": (
        lambda n: board.add(f"run{n}", "out", name="new"),
        lambda n: f"leaderboard add run{n} --name new --board out",
    ),
    "leaderboard check": (
        lambda n: board.check(f"run{n}", "out", seed=0, data=DATA),
        lambda n: f"leaderboard check run{n} --seed 0 --dataset {DATA} --board out",
    ),
    "leaderboard challenge": (
        lambda n: board.challenge(f"run{n}", "out", attacks="pgd", data=DATA),
        lambda n: f"leaderboard challenge run{n} --attack pgd --dataset {DATA} --board out",
    ),
    "leaderboard build": (lambda n: board.build("out"), lambda n: "leaderboard build --board out"),
    "plugins check": (
        lambda n: epsball.testing.check_plugin("fgsm" if n == SMALL else "apgd-t"),
        lambda n: f"plugins check {'fgsm' if n == SMALL else 'apgd-t'}",
    ),
}


def prepare(seed):
    """Writes the data, the model, a run of each size, and a board that lists the runs."""
    for split, count in (("train", 10 * LARGE), ("test", LARGE)):
        x, y = epsball.load_data("mnist", split=split)
        rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[:count]
        np.savez(f"{split}.npz", images=(255 * x[rows]).round().byte(), labels=y[rows])
    Path("recipe.toml").write_text(f"{RECIPE}seed = {seed}\n")
    epsball.train("recipe.toml", out=MODEL)
    runs = {n: epsball.evaluate(MODEL, DATA, eps=EPS, n=n, out=f"run{n}") for n in (SMALL, LARGE)}
    tracks = [
        {"name": f"first-{n}", "title": f"First {n}", "dataset": DATA, "n": n}
        | {"data_digest": run.record.data.digest, "norm": "Linf", "eps": EPS}
        | {"suite": run.record.suite.model_dump()}
        for n, run in runs.items()
    ]
    Path("board").mkdir()
    content = {"format": "epsball-tracks", "version": 1, "tracks": tracks}
    Path("board/tracks.json").write_text(json.dumps(content))
    for n in runs:
        board.add(f"run{n}", "board", name=f"run{n}")


def timed(name, work, n):
    shutil.rmtree("out", ignore_errors=True)
    if name.startswith("leaderboard"):
        shutil.copytree("board", "out", ignore=shutil.ignore_patterns("*.md", "*.png"))
    started = time.perf_counter()
    work(n)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    import epsball.testing  # noqa: F401

    print("| Feature | API, small | API, large | Command, small | Command, large |")
    print("|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        prepare(given.seed)
        for name in given.features or FEATURES:
            call, line = FEATURES[name]

            def command(n, line=line):
                words = [sys.executable, "-m", "epsball", *line(n).split()]
                if (done := subprocess.run(words, capture_output=True, text=True)).returncode:
                    sys.exit(done.stderr)

            timed(name, call, SMALL)  # Its imports.
            times = [timed(name, work, n) for work in (call, command) for n in (SMALL, LARGE)]
            print(f"| {name} | {' | '.join(f'{seconds:.2f}' for seconds in times)} |", flush=True)


if __name__ == "__main__":
    main()
