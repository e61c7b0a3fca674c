"""A substitute model (Papernot et al. 2017), trained on the evaluated model's own labels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from epsball import Attack, Count, Positive, Preparation
from epsball_plugins.attacks.starts import as_images
from epsball_plugins.attacks.transfer import Crafted, OnSurrogate
from epsball_plugins.fitting import BATCH, fit

LEARNING_RATE = 2e-3
GRID = 7
FLIP_EVERY = 3


class Substitute(nn.Module):
    """Two convolutions and a hidden layer, for images of any size."""

    def __init__(self, like: Tensor, classes: int) -> None:
        super().__init__()
        _, channels, height, width = as_images(like).shape
        layers: list[nn.Module] = []
        while len(layers) < 4 or max(height, width) > 2 * GRID:
            wider = 32 if layers else 16
            layers += [nn.Conv2d(channels, wider, 5, stride=2, padding=2), nn.ReLU()]
            channels, height, width = wider, (height + 1) // 2, (width + 1) // 2
        layers += [nn.Flatten(), nn.Linear(channels * height * width, 100), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(100, classes))

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.layers(2 * as_images(x.contiguous()) - 1)
        return logits


@dataclass(frozen=True)
class SubstituteTransfer(OnSurrogate):
    """Trains a surrogate on labels that it asks for, then attacks that (Papernot et al. 2017).

    Each round after the first doubles the images, by steps of `spread` along the surrogate's
    gradient. So the model is asked for `seeds` times 2^(`rounds` - 1) labels, once a run.
    """

    paper = "arxiv.org/abs/1602.02697"
    seeds: Count = 150
    rounds: Count = 6
    epochs: Count = 10
    spread: Positive = 0.1

    def prepare(self, preparation: Preparation) -> Attack:
        victim, (x, _) = preparation.model, preparation.examples(self.seeds)
        with x.device:
            network = Substitute(x, victim.classes).to(x.dtype)
            labels = victim(x).argmax(1)
            for number in range(self.rounds):
                if number:
                    step = self.spread * (-1) ** ((number - 1) // FLIP_EVERY)
                    fresh = (x + step * _gradient(network, x, labels).sign()).clamp_(0, 1)
                    preparation.count_surrogate(2 * len(x))
                    x, labels = torch.cat([x, fresh]), torch.cat([labels, victim(fresh).argmax(1)])
                self._train(network, x, labels, preparation.generator)
                preparation.count_surrogate(2 * self.epochs * len(x))
        return Crafted(self.inner, preparation.surrogate(network), preparation)

    def _train(self, network: nn.Module, x: Tensor, y: Tensor, generator: torch.Generator) -> None:
        def loss(rows: Tensor) -> Tensor:
            return nn.functional.cross_entropy(network(x[rows]), y[rows])

        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        fit(optimizer, loss, len(x), [LEARNING_RATE] * self.epochs, generator)


def _gradient(network: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
    """The input gradient of the surrogate's log-probability for each label."""
    parts = []
    for images, wanted in zip(x.split(BATCH), labels.split(BATCH), strict=True):
        leaf = images.detach().requires_grad_()
        parts += torch.autograd.grad(-nn.functional.cross_entropy(network(leaf), wanted), leaf)
    return torch.cat(parts)
