"""The training set on the device, with a validation split taken from it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import seeds
from epsball.errors import EpsballError
from epsball.loading.examples import Examples

SLICE = 2000


@dataclass(frozen=True)
class Splits:
    x: Tensor
    y: Tensor
    held_x: Tensor
    held_y: Tensor
    digest: str
    classes: int
    """The fewest classes that the labels need."""


def split(examples: Examples, held: int, seed: int, device: torch.device) -> Splits:
    """Holds back `held` examples, drawn at random since a user's data may be sorted by class."""
    if held >= len(examples):
        raise EpsballError(
            f"validation is {held}, which leaves none of the {len(examples)} examples to train on."
        )
    digest, highest = examples.survey(SLICE)
    cpu = torch.device("cpu")
    places = torch.randperm(len(examples), generator=seeds.generator(cpu, seed), device=cpu)
    shape = len(examples), *examples.take(0, 1)[0].shape[1:]
    try:
        x = torch.empty(shape, dtype=torch.float32, device=device)
    except RuntimeError:
        raise EpsballError(
            f"Training holds all its images on the device, and {4 * math.prod(shape) / 1e9:.1f} GB "
            "do not fit. Set a smaller n in the recipe."
        ) from None
    y = torch.empty(len(examples), dtype=torch.int64, device=device)
    for rows, shard in zip(places.to(device).split(SLICE), examples.shards(SLICE), strict=True):
        x[rows], y[rows] = shard[0].to(x), shard[1].to(y)
    return Splits(x[held:], y[held:], x[:held], y[:held], digest, highest + 1)
