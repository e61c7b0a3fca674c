"""Architectures for the checkpoints that other people published. The weights stay with them.

Each layer has the name that its authors' code gives it. An entry names the normalisation.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn


def two_convolutions(channels, widths, kernel, padding, features, hidden=100) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, widths[0], kernel, 2, padding),
        nn.ReLU(),
        nn.Conv2d(*widths, kernel, 2, padding),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(features, hidden),
        nn.ReLU(),
        nn.Linear(hidden, 10),
    )


def mnist_tiny() -> nn.Module:
    return two_convolutions(1, (4, 8), 5, 2, 392, hidden=128)


def mnist_small() -> nn.Module:
    return two_convolutions(1, (16, 32), 4, 1, 1568)


def mnist_unpadded() -> nn.Module:
    return two_convolutions(1, (16, 32), 4, 0, 800)


def cifar10_small() -> nn.Module:
    return two_convolutions(3, (16, 32), 4, 1, 2048)


def mnist_mlp() -> nn.Module:
    hidden = nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Block(nn.Module):
    """The layers in turn, plus the shortcut, through a ReLU."""

    def __init__(self, shortcut: nn.Module, **layers: nn.Module) -> None:
        super().__init__()
        self.shortcut, self.order = shortcut, list(layers)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        inner = x
        for name in self.order:
            inner = self.get_submodule(name)(inner)
        return (inner + self.shortcut(x)).relu()


def resnet2b() -> nn.Module:
    def block(channels: int, stride: int, shortcut: nn.Module) -> Block:
        first, second = nn.Conv2d(channels, 16, 3, stride, 1), nn.Conv2d(16, 16, 3, 1, 1)
        return Block(shortcut, conv1=first, relu=nn.ReLU(), conv2=second)

    narrowing = nn.Sequential(nn.Conv2d(8, 16, 1, 2))
    return named(
        conv1=nn.Conv2d(3, 8, 3, 2, 1),
        relu1=nn.ReLU(),
        layer1=nn.Sequential(block(8, 2, narrowing), block(16, 1, nn.Identity())),
        flatten=nn.Flatten(),
        linear1=nn.Linear(1024, 100),
        relu2=nn.ReLU(),
        linear2=nn.Linear(100, 10),
    )


class Widen(nn.Module):
    """Halves the image, and doubles its channels with zeros: around them, or after them."""

    def __init__(self, centred: bool) -> None:
        super().__init__()
        self.centred = centred

    def forward(self, x: Tensor) -> Tensor:
        before = x.shape[1] // 2 * self.centred
        return nn.functional.pad(x[..., ::2, ::2], (0, 0, 0, 0, before, x.shape[1] - before))


class NoisyConv(nn.Conv2d):
    """Adds fresh Gaussian noise to its input, in eval mode too."""

    def __init__(self, channels: int, width: int, stride: int, std: float) -> None:
        super().__init__(channels, width, 3, stride, 1, bias=False)
        self.std = std

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x + self.std * torch.randn_like(x))


def twenty_layers(names: str, centred: bool, noise: float = 0) -> nn.Module:
    """ResNet-20 (He et al. 2016). The images get twice the `noise` that later layers do."""
    stem, stem_norm, stage, *inner, head = names.split()

    def conv(channels: int, width: int, stride: int, std: float = noise) -> nn.Module:
        if std:
            return NoisyConv(channels, width, stride, std)
        return nn.Conv2d(channels, width, 3, stride, 1, bias=False)

    def block(width: int, stride: int) -> Block:
        first = conv(width // stride, width, stride), nn.BatchNorm2d(width)
        layers = *first, nn.ReLU(), conv(width, width, 1), nn.BatchNorm2d(width)
        shortcut = Widen(centred) if stride > 1 else nn.Identity()
        return Block(shortcut, **dict(zip(inner, layers, strict=True)))

    start = {stem: conv(3, 16, 1, 2 * noise), stem_norm: nn.BatchNorm2d(16), "relu": nn.ReLU()}
    stages = {
        f"{stage}{number}": nn.Sequential(block(width, stride), block(width, 1), block(width, 1))
        for number, width, stride in ((1, 16, 1), (2, 32, 2), (3, 64, 2))
    }
    end = {"pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), head: nn.Linear(64, 10)}
    return named(**start, **stages, **end)


IDELBAYEV = "conv1 bn1 layer conv1 bn1 relu conv2 bn2 linear"
DZIEDZIC = "conv_1_3x3 bn_1 stage_ conv_a bn_a relu conv_b bn_b classifier"


def resnet20() -> nn.Module:
    return twenty_layers(IDELBAYEV, centred=True)


def resnet20_pgd() -> nn.Module:
    return twenty_layers(DZIEDZIC, centred=False)


def resnet20_noisy() -> nn.Module:
    return twenty_layers(DZIEDZIC, centred=False, noise=0.1)
