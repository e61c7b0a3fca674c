"""Times how soon each trainer makes `small-cnn` 80% robust on MNIST at Linf 0.3.

python benchmarks/training.py    # needs adversarial-robustness-toolbox

Each trainer starts afresh on ever more examples, and its time is that of the first run to pass
under the suite `standard` on the first 1,000 test images. ART's PGD trainer has no schedules, so it
is lent our recipe's: its rate, its batch size and its one-step eps ramp. ART's TRADES, AWP and OAAT
trainers add passes to the same attack, and are left out.
"""

import argparse
import copy
import time
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescentPyTorch
from art.defences.trainer import AdversarialTrainer, AdversarialTrainerFBFPyTorch
from art.estimators.classification import PyTorchClassifier

import epsball
from epsball_plugins.datasets.mnist import MNIST
from epsball_plugins.models.small import SmallCNN

RECIPE = Path(__file__).parent / "recipes" / "mnist_quick.toml"
EPS, GOAL = 0.3, 0.8
SIZES = 12_800, 16_000, 19_200, 25_600, 38_400, 57_600
PATIENCE = 2.5
"""A peer is given up once a run of this many times our time has failed."""
TRAIN_EPS, BATCH, RATE = 0.35, 64, 6e-3
CHUNK = 5 * BATCH
"""Examples between changes of a peer's rate and eps."""


def ours(model, x, y, seed):
    overrides = {"seed": seed, "eps": EPS}
    return epsball.train(RECIPE, model, (x, y), overrides=overrides, device="cpu").model


def classifier(model, optimizer):
    keys = {"clip_values": (0, 1), "device_type": "cpu"}
    return PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), (1, 28, 28), 10, optimizer, **keys)


def art_pgd(steps, step_size, model, x, y):
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    wrapped, one_hot = classifier(model, optimizer), np.eye(10, dtype=np.float32)[y]
    attack = ProjectedGradientDescentPyTorch(
        wrapped, num_random_init=1, batch_size=BATCH, verbose=False
    )
    trainer = AdversarialTrainer(wrapped, attack, ratio=1)
    for seen in range(0, 3 * len(x), CHUNK):
        epoch, rows = (seen + CHUNK / 2) / len(x), slice(seen % len(x), seen % len(x) + CHUNK)
        if epoch < 1:
            attack.set_params(eps=epoch * EPS, eps_step=epoch * EPS, max_iter=1)
        else:
            attack.set_params(eps=TRAIN_EPS, eps_step=step_size, max_iter=steps)
        optimizer.param_groups[0]["lr"] = RATE * min(10 * epoch, 1, (3 - epoch) / 2)
        trainer.fit(x[rows], one_hot[rows], batch_size=BATCH, nb_epochs=1)
    return model


class Opaque(torch.nn.Module):
    """ART's fast trainer takes the first layer of an `nn.Sequential` for its output."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)


def art_fast(model, x, y):
    """It fixes its own schedule, with a rate of up to 0.21, which suits plain SGD."""
    wrapped = classifier(Opaque(model), torch.optim.SGD(model.parameters(), 0.21))
    one_hot = np.eye(10, dtype=np.float32)[y]
    AdversarialTrainerFBFPyTorch(wrapped, EPS).fit(x, one_hot, batch_size=BATCH, nb_epochs=5)
    return model


PEERS = {
    "pgd-2": partial(art_pgd, 2, 0.2),
    "pgd-3": partial(art_pgd, 3, 0.18),
    "fbf": art_fast,
}


def race(trainer, model, x, y, limit):
    """The examples, seconds and robust accuracy of the first run that passes, or of the last."""
    for n in SIZES:
        started = time.perf_counter()
        with redirect_stderr(StringIO()):
            trained = trainer(copy.deepcopy(model), x[:n], y[:n])
        seconds = time.perf_counter() - started
        accuracy = epsball.evaluate(trained, "mnist", n=1000, device="cpu").robust_accuracy
        if accuracy >= GOAL or seconds > limit:
            break
    return n, seconds, accuracy


def report(name, n, seconds, accuracy, unit=None):
    ratio = f"{seconds / (unit or seconds):.1f}x" if accuracy >= GOAL else "missed"
    print(f"| {name} | {n:,} | {seconds:.1f} | {accuracy:.1%} | {ratio} |", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", action="append", choices=PEERS, help="all by default")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    np.random.seed(arguments.seed)
    images, y = MNIST().load("train", None)
    x, model = images.transpose(0, 3, 1, 2) / np.float32(255), SmallCNN().build()
    ours(model, x[:100], y[:100], arguments.seed)  # So that nobody's time includes imports.

    print("| Trainer | Examples | Seconds | Robust | Time to 80% |\n|---|---|---|---|---|")
    unit = report("epsball", *race(partial(ours, seed=arguments.seed), model, x, y, np.inf))
    for name in arguments.peer or PEERS:
        report(f"ART {name}", *race(PEERS[name], model, x, y, PATIENCE * unit), unit)


if __name__ == "__main__":
    main()
