"""Small images and models, each fixed by a seed. The strategies choose among them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from epsball import seeds

Shape = tuple[int, int, int, int]
"""Images, channels, height and width."""

CPU = torch.device("cpu")
IMAGE_KINDS: dict[str, Callable[[Tensor], Tensor]] = {
    "grey": lambda noise: torch.full_like(noise, 0.5),
    "black": torch.zeros_like,
    "white": torch.ones_like,
    "black and white": torch.round,
    "8-bit": lambda noise: (noise * 255).round() / 255,
    "nearly black": lambda noise: noise * 1e-6,
    "uniform": lambda noise: noise,
}
MODEL_KINDS = ("linear", "mlp", "conv")


def make_images(kind: str, shape: Shape, dtype: torch.dtype, seed: int) -> Tensor:
    """Pixels stay in float32 or better, whatever the model's `dtype`."""
    dtype = torch.promote_types(dtype, torch.float32)
    noise = torch.rand(shape, generator=seeds.generator(CPU, seed), dtype=dtype, device=CPU)
    return IMAGE_KINDS[kind](noise)


def make_model(kind: str, shape: Shape, classes: int, dtype: torch.dtype, seed: int) -> nn.Module:
    values = math.prod(shape[1:])
    with CPU, seeds.forked(CPU, seed):
        layers: list[nn.Module]
        if kind == "linear":
            layers = [nn.Flatten(), nn.Linear(values, classes)]
        elif kind == "mlp":
            layers = [nn.Flatten(), nn.Linear(values, 8), nn.Tanh(), nn.Linear(8, classes)]
        else:
            layers = [nn.Conv2d(shape[1], 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU()]
            layers += [nn.Flatten(), nn.Linear(2 * shape[2] * shape[3], classes)]
    return nn.Sequential(*layers).to(dtype).eval()
