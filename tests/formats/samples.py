"""Writes a sample of each stored format: `python tests/formats/samples.py FOLDER`.

The stored ones show that files which users already hold still open, so never write them again.
When a format's version is raised, add a new folder beside them.
"""

import sys
from contextlib import suppress
from pathlib import Path

import torch

import epsball

STORED = Path(__file__).with_name("1")
RECIPE = {"model": "mlp:size=4,classes=2,depth=1,width=6", "defense": "standard", "epochs": 2}
RECIPE |= {"eps": 0.1, "lr": 0.05, "batch_size": 16, "validation": 8, "validation_steps": 1}


def images(first, count):
    """Two classes, whose top or bottom half is the brighter."""
    numbers = torch.arange(first, first + count)
    levels = (numbers[:, None] * 97 + torch.arange(16)) ** 3 % 1009 % 128
    levels += 100 * (torch.arange(16) // 8 == numbers[:, None] % 2)
    return levels.view(-1, 1, 4, 4).byte(), numbers % 2


TRAIN, TEST = images(0, 200), images(200, 6)


def _stop_after_one_epoch(progress):
    if progress.epochs:
        raise KeyboardInterrupt


def write(folder):
    with suppress(KeyboardInterrupt):
        epsball.train(RECIPE, data=TRAIN, out=folder / "training", progress=_stop_after_one_epoch)
    model = epsball.load_model(folder / "training")
    epsball.evaluate(model, TEST, eps=0.2, attacks="pgd", shard_size=4, out=folder / "run")
    guard = {"detector": "mahalanobis", "train_data": TRAIN}
    guarded = epsball.evaluate(model, TEST, eps=0.3, attacks="fgsm", **guard)
    guarded.detector.save(folder / "detector.safetensors")
    for spare in [*folder.glob("*/epochs.*"), *folder.glob("*/.lock")]:
        spare.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
