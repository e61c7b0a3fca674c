"""Small architectures, which train on a CPU."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from epsball import Count, Model, NonNegative

Activation = Literal["relu", "silu", "gelu"]
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU}
Side = Annotated[int, Field(ge=4)]
"""The height and width of an image that is halved twice."""


class _Centre(nn.Module):
    """Maps [0, 1] to [-2, 2], where a first layer learns to threshold pixels much sooner."""

    def forward(self, x: Tensor) -> Tensor:
        return 4 * x - 2


class _Saturate(nn.Module):
    """Stretches [margin, 1 - margin] to [0, 1], and clips the rest."""

    def __init__(self, margin: float) -> None:
        super().__init__()
        self.margin = margin

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.margin) / (1 - 2 * self.margin)).clamp(0, 1)


@dataclass(frozen=True)
class MLP(Model):
    """A fully connected network with `depth` hidden layers of `width` units."""

    classes: Count = 10
    channels: Count = 1
    size: Count = 28
    width: Count = 256
    depth: Annotated[int, Field(ge=0)] = 2
    activation: Activation = "relu"

    def build(self) -> nn.Module:
        layers: list[nn.Module] = [nn.Flatten()]
        features = self.channels * self.size**2
        for _ in range(self.depth):
            layers += [nn.Linear(features, self.width), ACTIVATIONS[self.activation]()]
            features = self.width
        return nn.Sequential(*layers, nn.Linear(features, self.classes))


@dataclass(frozen=True)
class SmallCNN(Model):
    """Two convolutions that each halve the image, and one hidden layer.

    The convolutions have `width` and twice `width` channels. They halve by their stride, or with
    `pooling` they are 3x3 and a pooling layer follows each. `saturate` flattens the shades within
    that much of black or white: a threshold that robust MNIST networks otherwise learn slowly.
    """

    classes: Count = 10
    channels: Count = 1
    size: Side = 28
    width: Count = 16
    hidden: Count = 100
    activation: Activation = "relu"
    pooling: Literal["stride", "max", "average"] = "stride"
    saturate: Annotated[NonNegative, Field(lt=0.5)] = 0

    def build(self) -> nn.Module:
        activation = ACTIVATIONS[self.activation]
        layers = OrderedDict(
            centre=_Saturate(self.saturate) if self.saturate else _Centre(),
            **self._halving(1, self.channels, self.width),
            act1=activation(),
            **self._halving(2, self.width, 2 * self.width),
            # Before the activation, whose gradient is slow when its operands' layouts differ.
            flatten=nn.Flatten(),
            act2=activation(),
            fc1=nn.Linear(2 * self.width * (self.size // 4) ** 2, self.hidden),
            act3=activation(),
            fc2=nn.Linear(self.hidden, self.classes),
        )
        return nn.Sequential(layers).to(memory_format=torch.channels_last)

    def _halving(self, number: int, before: int, after: int) -> dict[str, nn.Module]:
        layers: dict[str, nn.Module]
        if self.pooling == "stride":
            layers = {"conv": nn.Conv2d(before, after, 4, stride=2, padding=1)}
        else:
            pool = nn.MaxPool2d(2) if self.pooling == "max" else nn.AvgPool2d(2)
            layers = {"conv": nn.Conv2d(before, after, 3, padding=1), "pool": pool}
        return {f"{name}{number}": layer for name, layer in layers.items()}


@dataclass(frozen=True)
class CompactCNN(Model):
    """Three groups of `depth` convolutions with batch norm, sized for CIFAR-10 on a CPU.

    Each group starts by halving the image. The first has `width` channels, which then double.
    """

    classes: Count = 10
    channels: Count = 3
    size: Annotated[int, Field(ge=8)] = 32
    width: Count = 48
    depth: Count = 2
    activation: Activation = "silu"

    def build(self) -> nn.Module:
        layers: list[nn.Module] = [_Centre()]
        before = self.channels
        for group in range(3):
            after = self.width * 2**group
            for place in range(self.depth):
                kernel, stride = (3, 1) if place else (3, 2) if group else (4, 2)
                conv = nn.Conv2d(before, after, kernel, stride, padding=1, bias=False)
                layers += [conv, nn.BatchNorm2d(after), ACTIVATIONS[self.activation]()]
                before = after
        layers.insert(-1, nn.Flatten())
        head = nn.Linear(before * math.ceil(self.size // 2 / 4) ** 2, self.classes)
        return nn.Sequential(*layers, head).to(memory_format=torch.channels_last)


@dataclass(frozen=True)
class MadryCNN(Model):
    """The MNIST network of Madry et al. (2018): two pooled 5x5 convolutions and 1,024 units."""

    classes: Count = 10
    channels: Count = 1
    size: Side = 28
    width: Count = 32
    hidden: Count = 1024

    def build(self) -> nn.Module:
        layers = OrderedDict[str, nn.Module](
            conv1=nn.Conv2d(self.channels, self.width, 5, padding=2),
            act1=nn.ReLU(),
            pool1=nn.MaxPool2d(2),
            conv2=nn.Conv2d(self.width, 2 * self.width, 5, padding=2),
            act2=nn.ReLU(),
            pool2=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            fc1=nn.Linear(2 * self.width * (self.size // 4) ** 2, self.hidden),
            act3=nn.ReLU(),
            fc2=nn.Linear(self.hidden, self.classes),
        )
        return nn.Sequential(layers)
