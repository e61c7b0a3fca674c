"""Softening changes the way back and nothing else."""

import pytest
import torch
from torch import nn

from epsball_plugins.suites.standard.softening import Softener
from specimens import pictures

LAYERS = [nn.ReLU(), nn.ReLU(inplace=True), nn.SiLU(), nn.GELU(), nn.LeakyReLU(), nn.MaxPool2d(2)]


def softened(layer, x, softness):
    softener, leaf = Softener(x.device), x.clone().requires_grad_()
    softener.softness.fill_(softness)
    output = softener(lambda z: layer(z * 1), leaf) if softness else layer(leaf * 1)
    return output.detach(), torch.autograd.grad(output.sum(), leaf)[0]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_outputs_stay_and_the_gradient_tends_to_the_true_one(layer):
    x = pictures(8).double() - 0.5
    output, gradient = softened(layer, x, 0)
    blurred_output, blurred = softened(layer, x, 0.5)
    sharp = softened(layer, x, 1e-5)[1]
    assert blurred_output.equal(output)
    assert (sharp - gradient).abs().mean() < 0.2 * (blurred - gradient).abs().mean()


def test_a_relu_is_blurred_over_each_examples_own_spread():
    x = (pictures(3) - 0.5) * torch.tensor([1, 10, 100]).view(3, 1, 1, 1)
    spread = x.std((1, 2, 3), correction=0, keepdim=True)
    torch.testing.assert_close(softened(nn.ReLU(), x, 0.3)[1], (x / (0.3 * spread)).sigmoid())
