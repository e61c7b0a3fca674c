"""A small network that tells attacks from a hidden layer (Metzen et al. 2017)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from epsball import Count, Detector, Lessons, Seen
from epsball_plugins.fitting import fit

LARGEST_SIDE = 16
RATE = 3e-3


@dataclass(frozen=True)
class DetectorNetwork(Detector):
    """A small network on a hidden layer, trained to tell attacks (Metzen et al. 2017).

    With several layers, each has its own network, and their scores add up.
    """

    reference_images: ClassVar[int] = 0
    contrast_images: ClassVar[int] = 800
    width: Count = 32
    epochs: Count = 10

    def default_layers(self, stages: list[str]) -> list[str]:
        """An early layer that is past the first stage, where the paper's does best."""
        return [stages[max(0, len(stages) // 2 - 1)]]

    def summarise(self, feature: Tensor) -> Tensor:
        if feature.ndim != 4:
            return super().summarise(feature)[..., None, None]
        stride = -(-max(feature.shape[2:]) // LARGEST_SIDE)
        return functional.avg_pool2d(feature, stride, ceil_mode=True) if stride > 1 else feature

    def fit(self, lessons: Lessons) -> dict[str, Tensor]:
        features, generator = lessons.contrast.features, lessons.generator
        wanted = lessons.adversarial.to(features[0].dtype)
        weights, scales = {}, {}
        for i, feature in enumerate(features):
            spread, scales[f"centre.{i}"] = torch.std_mean(feature, (0, 2, 3), keepdim=True)
            scales[f"spread.{i}"] = spread + 0.01 * spread.mean() + 1e-12
            side = 3 if feature.shape[2:].numel() > 1 else 1
            sizes = (self.width, feature.shape[1]), (self.width, self.width), (1, self.width)
            for j, size in enumerate(sizes):
                kernel = feature.new_empty(*size, *[side if j < 2 else 1] * 2)
                torch.nn.init.kaiming_normal_(kernel, generator=generator)
                weights[f"kernel.{i}.{j}"] = kernel.requires_grad_()
                weights[f"bias.{i}.{j}"] = feature.new_zeros(size[0], requires_grad=True)
        balance = (1 - wanted).sum() / wanted.sum()

        def loss(rows: Tensor) -> Tensor:
            scores = _network(weights | scales, [feature[rows] for feature in features])
            return functional.binary_cross_entropy_with_logits(
                scores, wanted[rows], pos_weight=balance
            )

        rates = [RATE * (1 - epoch / self.epochs) for epoch in range(self.epochs)]
        fit(torch.optim.AdamW(weights.values(), fused=True), loss, len(wanted), rates, generator)
        return weights | scales

    def score(self, state: dict[str, Tensor], seen: Seen) -> Tensor:
        return _network(state, seen.features)


def _network(state: dict[str, Tensor], features: list[Tensor]) -> Tensor:
    scores = []
    for i, feature in enumerate(features):
        z = (feature - state[f"centre.{i}"]) / state[f"spread.{i}"]
        for j, stride in enumerate((1, 2, 1)):
            kernel, bias = state[f"kernel.{i}.{j}"], state[f"bias.{i}.{j}"]
            z = functional.conv2d(z.relu() if j else z, kernel, bias, stride, kernel.shape[2] // 2)
        scores.append(z.mean((1, 2, 3)))
    return torch.stack(scores).sum(0)
