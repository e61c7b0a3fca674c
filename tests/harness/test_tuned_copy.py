"""The faster copy of a model computes what the model does, or is not used."""

import copy

import pytest
import torch
from torch import nn

from epsball.target.convolution import phase_convolutions
from epsball.target.graphs import PATIENCE, Replays
from epsball.target.probe import examine
from specimens import evaluate, labelled, linear, pictures


class Block(nn.Module):
    def __init__(self, reuse):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.head = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Linear(48, 4)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.1, 0.5)
        self.reuse = reuse

    def forward(self, x):
        z = self.conv(x)
        return self.head((self.norm(z).relu() + self.reuse * z).flatten(1))


@pytest.mark.parametrize(("reuse", "folded"), [(0, True), (1, False)])
def test_batch_norm_is_folded_only_where_the_logits_stay(reuse, folded):
    model = Block(reuse).eval()
    result = evaluate(model, labelled(model))
    assert any("batch norm folded" in note for note in result.notes) == folded
    assert isinstance(model.norm, nn.BatchNorm2d)


@pytest.mark.parametrize("size", [(8, 8), (9, 13)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(4, 2, 1), (3, 2, 0), ((5, 2), 3, (2, 0)), (1, 2, 0)]
)
def test_the_faster_first_layer_has_the_same_gradient(size, kernel, stride, padding):
    plain = nn.Conv2d(3, 5, kernel, stride, padding).double().requires_grad_(False)
    fast, x = copy.deepcopy(plain), pictures(2, (3, *size)).double().requires_grad_()
    assert phase_convolutions(fast) == 1
    found, expected = (torch.autograd.grad(conv(x).sin().sum(), x) for conv in (fast, plain))
    torch.testing.assert_close(found, expected)


def test_padding_by_name_is_left_alone():
    assert phase_convolutions(nn.Conv2d(1, 2, 3, stride=2, padding="valid")) == 0


@pytest.mark.parametrize("faithful", [True, False])
def test_a_replayed_graph_is_padded_counted_and_checked(faithful):
    model = linear().requires_grad_(False)
    subject, sizes = examine(model, *labelled(model)), []

    def capture(compute, sample):
        def graph(x):
            sizes.append(len(x))
            return model(x) if faithful else model(x) + 1

        return graph

    replays, x = Replays(subject, capture), pictures(5).requires_grad_()
    for _ in range(PATIENCE + 1):
        replays.run("model", subject.call, x)
    before = subject.meter.forward
    torch.testing.assert_close(replays.run("model", subject.call, x), model(x))
    assert subject.meter.forward - before == (8 if faithful else 5)
    assert sizes == ([8, 8, 8] if faithful else [8])
