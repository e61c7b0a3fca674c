"""A stage's optimiser, and how its learning rate and eps move."""

import math

import torch
from torch import nn

from epsball.training.recipe import Stage

CYCLIC_PEAK = 0.4
"""The share of a stage at which the triangle peaks, unless `warmup` says otherwise."""


def make_optimizer(stage: Stage, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    if stage.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, stage.lr, momentum=stage.momentum, weight_decay=stage.weight_decay
        )
    kind = torch.optim.AdamW if stage.optimizer == "adamw" else torch.optim.Adam
    betas = stage.momentum, 0.999
    return kind(parameters, stage.lr, betas=betas, weight_decay=stage.weight_decay, fused=True)


def learning_rate(stage: Stage, epoch: float) -> float:
    """The rate after `epoch` epochs of the stage."""
    usual = CYCLIC_PEAK * stage.epochs if stage.schedule == "cyclic" else 0
    warmup = usual if stage.warmup is None else stage.warmup
    if epoch < warmup:
        return stage.lr * epoch / warmup
    done = (epoch - warmup) / (stage.epochs - warmup)
    factors = {
        "constant": 1.0,
        "step": stage.lr_factor ** sum(epoch >= milestone for milestone in stage.milestones),
        "cosine": (1 + math.cos(math.pi * done)) / 2,
        "cyclic": 1 - done,
    }
    return stage.lr * factors[stage.schedule]


def ramp(stage: Stage, epoch: float) -> float:
    """The share of the training eps in use after `epoch` epochs of the stage."""
    return min(1.0, epoch / stage.eps_ramp) if stage.eps_ramp else 1.0
