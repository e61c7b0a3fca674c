"""Tiny data, models and recipes for the training tests."""

import torch
from torch import nn

import epsball


def bars(n=160, seed=0):
    """Two classes of noisy 1x4x4 images, whose top or bottom half is the brighter."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % 2
    x = 0.2 + 0.2 * torch.rand(n, 1, 4, 4, generator=generator)
    x[y == 0, :, :2] += 0.4
    x[y == 1, :, 2:] += 0.4
    return x, y


def linear():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(16, 2))


def stateful():
    """A model with buffers, which draws from the global generator."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(0.2), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(12, 2))


RECIPE = {
    "defense": "standard",
    "epochs": 2,
    "batch_size": 32,
    "lr": 0.05,
    "eps": 0.1,
    "validation": 32,
    "validation_steps": 3,
}


def fit(model=None, data=None, *, out=None, progress=None, **keys):
    model = linear() if model is None else model
    return epsball.train(
        RECIPE | keys, model, data or bars(), out=out, progress=progress, device="cpu"
    )


def same_weights(one, other):
    first, second = one.state_dict(), other.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def spy(seen, look=lambda batch: batch):
    """A defense with no loss of its own, which notes something of every batch."""

    class Spy(epsball.TrainingDefense):
        def around_update(self, batch):
            seen.append(look(batch))
            return super().around_update(batch)

    return Spy()
