"""Adversarial weight perturbation."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from epsball import Batch, NonNegative, Positive, TrainingDefense


@dataclass(frozen=True)
class AWP(TrainingDefense):
    """Takes each update from nearby weights with a higher loss (Wu et al. 2020).

    It joins any loss, and `pgd-at` by default. Each weight matrix or kernel moves by `gamma` times
    its own length, from the stage's epoch `warmup` on.
    """

    usual_loss = "pgd-at"
    gamma: Positive = 0.01
    warmup: NonNegative = 0

    @contextmanager
    def around_update(self, batch: Batch) -> Iterator[None]:
        weights = [p for p in batch.model.parameters() if p.requires_grad and p.ndim > 1]
        if batch.epoch < self.warmup or not weights:
            yield
            return
        gradients = batch.look_ahead(weights)
        with torch.no_grad():
            moves = [
                gradient * (self.gamma * weight.norm() / gradient.norm().clamp_min(1e-20))
                for weight, gradient in zip(weights, gradients, strict=True)
            ]
            for weight, move in zip(weights, moves, strict=True):
                weight.add_(move)
        yield
        with torch.no_grad():
            for weight, move in zip(weights, moves, strict=True):
                weight.sub_(move)
