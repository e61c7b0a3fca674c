"""Fits the small network that a method keeps for itself. Classifiers use `epsball.train`."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

BATCH = 64


def fit(
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Tensor], Tensor],
    count: int,
    rates: Iterable[float],
    generator: torch.Generator,
) -> None:
    """One epoch over `count` rows at each of `rates`. `loss` takes a batch's rows."""
    for rate in rates:
        optimizer.param_groups[0]["lr"] = rate
        order = torch.randperm(count, generator=generator, device=generator.device)
        for rows in order.split(BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(loss(rows))
            optimizer.step()
