"""Small models, data and attacks that the harness's tests share."""

import torch
from torch import nn

import epsball

SHAPE = 1, 6, 6
QUICK = "pgd:steps=5"


def linear(classes=4, shape=SHAPE, seed=0):
    """A seeded linear classifier whose classes all occur on uniform images."""
    generator = torch.Generator().manual_seed(seed)
    layer = nn.Linear(torch.Size(shape).numel(), classes)
    weight = torch.randn(layer.weight.shape, generator=generator)
    layer.load_state_dict({"weight": weight, "bias": -0.5 * weight.sum(1)})
    return nn.Sequential(nn.Flatten(), layer).eval()


def convolutional(classes=4, seed=0):
    """With batch norm and dropout, so that its mode matters."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        layers = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Dropout(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(48, classes)).eval()


def pictures(n=24, shape=SHAPE, seed=1):
    return torch.rand(n, *shape, generator=torch.Generator().manual_seed(seed))


def labelled(model, n=24, shape=SHAPE):
    """Images with the labels that `model` gives them."""
    x = pictures(n, shape)
    with torch.no_grad():
        return x, model(x).argmax(1)


class Around(nn.Module):
    """`call(model, x)` as a module."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x):
        return self.call(self.model, x)


def evaluate(model, data, **settings):
    """`epsball.evaluate` with a short attack, at a budget that breaks about half of `linear`."""
    defaults = {"eps": 0.03, "device": "cpu"} | ({} if "suite" in settings else {"attacks": QUICK})
    return epsball.evaluate(model, data, **(defaults | settings))


def codes(findings):
    return {finding.partition(":")[0] for finding in findings}


def idle(model, x, y, threat):
    return x


def signed_step(model, x, y, threat):
    """FGSM as a user would write it, in either norm."""
    point = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(point), y), point)
    return (x + threat.eps * threat.norm.steepest(gradient)).clamp(0, 1)
