"""Tiny data, models and recipes for the training tests."""

from typing import NamedTuple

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


def seeded(make):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return make()


def linear():
    return seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 2)))


def three_classes():
    return seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 3)))


def stateful():
    """A model with buffers, which draws from the global generator."""
    conv, head = seeded(lambda: (nn.Conv2d(1, 3, 3), nn.Linear(12, 2)))
    return nn.Sequential(conv, nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(0.2), nn.Flatten(), head)


def batch_of(model, norm="Linf", eps=0.1, n=160, **fields):
    x, y = bars(n)
    return epsball.Batch(
        model=model,
        x=x,
        y=y,
        original=x,
        rows=torch.arange(n),
        threat=epsball.Threat(norm, eps),
        generator=torch.Generator().manual_seed(0),
        stage_loss=epsball.TrainingDefense().loss,
        **fields,
    )


class Seen(NamedTuple):
    loss: torch.Tensor
    inputs: list
    training: list


def passing_through(defense, batch):
    """The loss, with each input that the model got and whether it was in train mode for it."""
    calls = []

    def note(model, inputs):
        calls.append((inputs[0].detach(), model.training))

    with batch.model.register_forward_pre_hook(note):
        return Seen(defense.loss(batch), *map(list, zip(*calls, strict=True)))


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
