"""Times how soon each trainer makes `small-cnn` 80% robust on MNIST at Linf 0.3.

python benchmarks/training.py    # needs adversarial-robustness-toolbox

Robust means under the suite `standard`, on the first 1,000 test images. Our time is the whole call
of `epsball.train`. A peer is checked as it goes, off the clock, and is stopped at `PATIENCE` times
ours. Its PGD and TRADES trainers have no schedules, so they are lent our ramps of eps and rate.
"""

import argparse
import copy
import time
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescentPyTorch
from art.defences.trainer import (
    AdversarialTrainer,
    AdversarialTrainerFBFPyTorch,
    AdversarialTrainerTRADESPyTorch,
)
from art.estimators.classification import PyTorchClassifier
from tabulate import tabulate

import epsball
from epsball_plugins.datasets.mnist import MNIST
from epsball_plugins.models.small import SmallCNN

RECIPE = Path(__file__).parent / "recipes" / "mnist_quick.toml"
EPS, TRAIN_EPS, GOAL, PATIENCE = 0.3, 0.32, 0.8, 4
BATCH, RATE = 50, 2e-3
CHUNK, RAMP, CHECK = 1000, 30_000, 20_000
"""In examples: between changes of a peer's eps, over which that grows, and between checks."""


def robust_accuracy(model):
    return epsball.evaluate(model, "mnist", n=1000, device="cpu").robust_accuracy


def classifier(model, optimizer):
    loss = torch.nn.CrossEntropyLoss()
    keys = {"clip_values": (0, 1), "device_type": "cpu"}
    return PyTorchClassifier(model, loss, (1, 28, 28), 10, optimizer, **keys)


def with_pgd(make_trainer, steps, step_size):
    """A peer that trains against PGD. It yields the model whenever that is due a check."""

    def run(model, x, y):
        optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
        wrapped = classifier(model, optimizer)
        keys = {"max_iter": steps, "num_random_init": 1, "batch_size": BATCH, "verbose": False}
        attack = ProjectedGradientDescentPyTorch(wrapped, **keys)
        trainer = make_trainer(wrapped, attack)
        for seen in range(CHUNK, 10**9, CHUNK):
            share, start = min(1, seen / RAMP), seen % len(x)
            attack.set_params(eps=share * TRAIN_EPS, eps_step=share * step_size)
            optimizer.param_groups[0]["lr"] = RATE * min(1, RAMP / seen)
            rows = slice(start, start + CHUNK)
            trainer.fit(x[rows], y[rows], batch_size=BATCH, nb_epochs=1)
            if seen > RAMP and seen % CHECK == 0:
                yield model

    return run


def fast(epochs):
    """The peer's fast trainer, whose own schedule spans a whole run."""

    def run(model, x, y):
        # It sets a rate of up to 0.21, at which SGD with momentum collapses to one class here.
        wrapped = classifier(model, torch.optim.SGD(model.parameters(), 0.21))
        AdversarialTrainerFBFPyTorch(wrapped, EPS).fit(x, y, batch_size=100, nb_epochs=epochs)
        yield model

    return run


def madry(wrapped, attack):
    return AdversarialTrainer(wrapped, attack, ratio=1)


def trades(wrapped, attack):
    return AdversarialTrainerTRADESPyTorch(wrapped, attack, beta=6.0)


PEERS = {
    "pgd-2": with_pgd(madry, 2, 0.2),
    "pgd-3": with_pgd(madry, 3, 0.18),
    "pgd-5": with_pgd(madry, 5, 0.12),
    "trades-3": with_pgd(trades, 3, 0.18),
    "fbf": fast(5),
}


def race(peer, model, x, y, limit):
    """The seconds of training and the accuracy at the first check that passes, or at the last."""
    seconds, started = 0, time.perf_counter()
    with redirect_stderr(StringIO()):
        for trained in peer(model, x, y):
            seconds += time.perf_counter() - started
            accuracy = robust_accuracy(trained)
            if accuracy >= GOAL or seconds > limit:
                break
            started = time.perf_counter()
    return seconds, accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", action="append", choices=PEERS, help="all by default")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    np.random.seed(arguments.seed)
    images, labels = MNIST().load("train", None)
    x, model = images.transpose(0, 3, 1, 2) / np.float32(255), SmallCNN().build()
    # Whoever makes the first optimiser would pay for torch's imports.
    torch.optim.Adam(model.parameters()).step()

    started = time.perf_counter()
    overrides = {"seed": arguments.seed, "eps": EPS}
    run = epsball.train(RECIPE, model, (x, labels), overrides=overrides, device="cpu")
    ours = time.perf_counter() - started
    rows = [("epsball", ours, robust_accuracy(run.model))]
    y = np.eye(10, dtype=np.float32)[labels]
    for name in arguments.peer or PEERS:
        rows.append(
            (f"ART {name}", *race(PEERS[name], copy.deepcopy(model), x, y, PATIENCE * ours))
        )
    table = [
        (
            name,
            f"{seconds:.1f}",
            f"{share:.1%}",
            f"{seconds / ours:.1f}x" if share >= GOAL else "not reached",
        )
        for name, seconds, share in rows
    ]
    print(tabulate(table, ["Trainer", "Seconds", "Robust", "Time to 80%"], "github"))


if __name__ == "__main__":
    main()
