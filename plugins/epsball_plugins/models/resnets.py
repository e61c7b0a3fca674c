"""Pre-activation residual networks, with the state-dict keys that published checkpoints use.

With `convex`, each block averages its two paths instead of adding them, as Parseval networks do.
"""

from collections import OrderedDict
from dataclasses import dataclass

from torch import Tensor, nn

from epsball import Count, EpsballError, Model
from epsball_plugins.models.small import ACTIVATIONS, Activation


def _conv(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)


class _Block(nn.Module):
    """Two pre-activated convolutions. A block that changes shape projects the activated input."""

    convex = False

    def __init__(self, before: int, after: int, stride: int, act: Activation, wide: bool) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(before), _conv(before, after, stride=stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(after), _conv(after, after)
        self.act, self.projection = ACTIVATIONS[act](), None
        if stride > 1 or before != after:
            conv = _conv(before, after, 1, stride)
            self.projection = "convShortcut" if wide else "shortcut"
            self.add_module(self.projection, conv if wide else nn.Sequential(conv))

    def forward(self, x: Tensor) -> Tensor:
        activated = self.act(self.bn1(x))
        skip = getattr(self, self.projection)(activated) if self.projection else x
        out: Tensor = skip + self.conv2(self.act(self.bn2(self.conv1(activated))))
        return out * 0.5 if self.convex else out


def _joined(layers: OrderedDict[str, nn.Module], convex: bool) -> nn.Module:
    model = nn.Sequential(layers)
    for module in model.modules():
        if isinstance(module, _Block):
            module.convex = convex
    return model


def _group(
    blocks: int, before: int, after: int, stride: int, act: Activation, *, wide: bool
) -> nn.Sequential:
    first = _Block(before, after, stride, act, wide)
    return nn.Sequential(first, *(_Block(after, after, 1, act, wide) for _ in range(blocks - 1)))


class _Pool(nn.Module):
    """Global average pooling. Unlike the adaptive layer, its gradient is repeatable on a GPU."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


@dataclass(frozen=True)
class PreActResNet18(Model):
    """The pre-activation ResNet-18 for small images (He et al. 2016).

    Some published checkpoints have no batch norm before the pooling: set `final_norm=false`.
    """

    classes: Count = 10
    channels: Count = 3
    width: Count = 64
    activation: Activation = "relu"
    final_norm: bool = True
    convex: bool = False

    def build(self) -> nn.Module:
        layers = OrderedDict[str, nn.Module](conv1=_conv(self.channels, self.width))
        before = self.width
        for number, stride in enumerate((1, 2, 2, 2), 1):
            after = before * stride
            layers[f"layer{number}"] = _group(2, before, after, stride, self.activation, wide=False)
            before = after
        if self.final_norm:
            layers.update(bn=nn.BatchNorm2d(before), act=ACTIVATIONS[self.activation]())
        layers.update(pool=_Pool(), linear=nn.Linear(before, self.classes))
        return _joined(layers, self.convex)


@dataclass(frozen=True)
class WideResNet(Model):
    """WRN-`depth`-`width` (Zagoruyko and Komodakis 2016)."""

    classes: Count = 10
    channels: Count = 3
    depth: Count = 28
    width: Count = 10
    activation: Activation = "relu"
    convex: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depth < 10 or self.depth % 6 != 4:
            raise EpsballError(f"depth is {self.depth}, but it must be 10, 16, 22, 28, 34, ...")

    def build(self) -> nn.Module:
        layers, before = OrderedDict[str, nn.Module](conv1=_conv(self.channels, 16)), 16
        for number, (base, stride) in enumerate(((16, 1), (32, 2), (64, 2)), 1):
            after = base * self.width
            group = _group(self.depth // 6, before, after, stride, self.activation, wide=True)
            layers[f"block{number}"] = nn.Sequential(OrderedDict(layer=group))
            before = after
        layers.update(bn1=nn.BatchNorm2d(before), act=ACTIVATIONS[self.activation](), pool=_Pool())
        layers["fc"] = nn.Linear(before, self.classes)
        model = _joined(layers, self.convex)
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        return model
