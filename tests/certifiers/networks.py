"""Random small networks that between them use every rule, and the worst margins found on them."""

import torch
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from epsball_plugins.certifiers.graph.trace import trace

PIECEWISE = [
    nn.ReLU,
    lambda: nn.ReLU(inplace=True),
    lambda: nn.LeakyReLU(0.2),
    lambda: nn.PReLU(init=-0.5),
    lambda: nn.Hardtanh(-0.3, 0.4),
    nn.ReLU6,
    nn.Hardsigmoid,
]
SMOOTH = [
    nn.Sigmoid,
    nn.Tanh,
    nn.SiLU,
    nn.GELU,
    lambda: nn.GELU("tanh"),
    nn.Mish,
    lambda: nn.Softplus(beta=3),
    lambda: nn.ELU(2.0),
    lambda: nn.CELU(0.5),
    nn.SELU,
]


class Does(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in (norm.weight.data, norm.bias.data, norm.running_mean):
        tensor.normal_()
    norm.running_var.uniform_(0.3, 2)
    return norm


def conv(channels, *geometry, **settings):
    return nn.Conv2d(channels, channels, *geometry, **settings)


AFFINE = [
    lambda c: conv(c, 3, 2, 1),
    lambda c: conv(c, (2, 3), (1, 2), (1, 2), groups=c),
    lambda c: conv(c, 2, padding=1, dilation=2, bias=False),
    lambda c: conv(c, 3, padding=1, padding_mode="replicate"),
    lambda c: nn.Sequential(conv(c, 1), batch_norm(c)),
    lambda c: nn.AvgPool2d(2, 1, 1, count_include_pad=False),
    lambda c: nn.AdaptiveAvgPool2d((3, 2)),
    lambda c: Does(lambda x: 0.3 - x.flip(3).transpose(2, 3) / 0.7),
    lambda c: Does(lambda x: x * torch.linspace(-1, 2, x.shape[3])),
    lambda c: Does(lambda x: functional.pad(x[..., ::2], (1, 0, 0, 1), value=0.5)),
    lambda c: Does(lambda x, f: x - f(x), nn.Sequential(conv(c, 3, 1, 1), nn.ReLU(), conv(c, 1))),
    lambda c: Does(lambda x, f, g: f(torch.cat([x, g(x)], 1)), nn.Conv2d(2 * c, c, 1), conv(c, 1)),
]
POOLS = [
    lambda c: nn.MaxPool2d(2, ceil_mode=True),
    lambda c: nn.MaxPool2d(3, 2, 1),
]
SHAPE = 2, 7, 6


def build(steps, seed, classes=3, shape=SHAPE):
    """Each step is a layer on images and an activation, by their places in the lists above."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        layers = [nn.Conv2d(shape[0], 3, 3, padding=1), nn.ReLU()]
        for layer, activation in steps:
            layers += [(AFFINE + POOLS)[layer](3), (PIECEWISE + SMOOTH)[activation]()]
        body = nn.Sequential(*layers, nn.Flatten()).eval()
        x = torch.rand(4, *shape).mul(1.4).sub(0.2).clamp(0, 1)
        model = nn.Sequential(
            *body, nn.Linear(body(x).shape[1], 6), nn.ReLU(), nn.Linear(6, classes)
        )
    return model.eval().requires_grad_(False), x, model(x).argmax(1)


def networks(layers=AFFINE + POOLS, activations=PIECEWISE + SMOOTH):
    step = st.tuples(st.integers(0, len(layers) - 1), st.integers(0, len(activations) - 1))
    return st.tuples(st.lists(step, max_size=3), st.integers(0, 2**16))


def graph_of(model, x):
    return trace(model, x[:3], model)


def visited(model, x, y, threat, steps=4):
    """Points of the ball, (count, examples, ...): a sample, and ascents towards each class."""
    classes = model(x).shape[1]
    region = threat.around(x.repeat(classes, 1, 1, 1))
    targets, labels = torch.arange(classes).repeat_interleave(len(x)), y.repeat(classes)
    points = [region.sample(torch.Generator().manual_seed(0))]
    for _ in range(steps):
        point = points[-1].clone().requires_grad_()
        logits = model(point).gather(1, torch.stack([targets, labels], 1))
        (gradient,) = torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), point)
        points.append(region.project_(points[-1] + threat.eps * threat.norm.steepest(gradient)))
    inside = threat.pull_in(region.x.repeat(len(points), 1, 1, 1), torch.cat(points))
    return inside.view(-1, *x.shape)


def margins_at(model, points, y):
    logits = model(points.flatten(0, 1)).unflatten(0, points.shape[:2]).double()
    return logits.gather(2, y.expand(len(points), -1)[..., None]) - logits
