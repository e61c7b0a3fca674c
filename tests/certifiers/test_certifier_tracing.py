"""The graph is what the model computes, or the model is refused with the layer's name."""

import random
import threading
import warnings

import pytest
import torch
from networks import Does, graph_of
from torch import nn
from torchvision.transforms import Normalize

import epsball
from epsball_plugins.certifiers.graph.trace import trace_for_training
from epsball_plugins.certifiers.intervals import training_margins
from epsball_plugins.models.resnets import PreActResNet18, WideResNet
from epsball_plugins.models.small import MLP, MadryCNN, SmallCNN
from specimens import Around, convolutional, labelled, linear


def certified(model, data, **settings):
    return epsball.certify(model, data, **{"certifier": "crown", "eps": 0.02} | settings).certified


def scripted(model):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(model)


def hooked(model):
    model[0].register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    return Around(model, lambda model, x: model(x / 2))


def accumulated(model, x):
    total = torch.zeros(len(x), 4)
    total += model(x.data)
    return total


@pytest.mark.parametrize(
    "dress",
    [
        scripted,
        hooked,
        lambda model: Around(model, accumulated),
        lambda model: lambda x: model(x),
        lambda model: Around(model, lambda model, x: {"logits": model(x), "image": x}),
        lambda model: Around(model, lambda model, x: model(x).softmax(1)),
        lambda model: Around(model, lambda model, x: model(x).log_softmax(-1)),
        lambda model: Around(model, lambda model, x: model(Normalize(1, 2)(x.mul_(2).add_(1)))),
        lambda model: model.to(memory_format=torch.channels_last).train(),
        lambda model: model.double(),
    ],
)
def test_how_a_model_is_written_does_not_change_its_certificates(dress):
    data = labelled(convolutional(), 12)
    expected = certified(convolutional(), data)
    assert 0 < expected.sum() < 12 and torch.equal(
        certified(dress(convolutional()), data), expected
    )


@pytest.mark.parametrize("squash", [lambda z: z, torch.sigmoid])
def test_one_output_is_held_against_its_threshold(squash):
    model = linear(2)
    data = labelled(model)
    single = Around(model, lambda model, x: squash(model(x)[:, 1] - model(x)[:, 0]))
    found, exact = certified(single, data, eps=0.01), certified(model, data, eps=0.01)
    assert (found <= exact).all() and found.sum() >= exact.sum() - 1 > 0


def through_a_view(x):
    x = x.clone()
    x[:, :, 0].mul_(2)
    return x


def swallowed(x):
    try:
        return x if x.max() <= 1 else -x
    except Exception:
        return x


def in_a_thread(x):
    found = []
    thread = threading.Thread(target=lambda: found.append(x.sin()))
    thread.start()
    thread.join()
    return x + found[0][:1]


def reused_constant(x):
    factor = torch.ones(1)
    scaled = x * factor
    factor += 1e-6
    return scaled


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.LayerNorm(6), r"the layer '0' \(LayerNorm\) calls native_layer_norm"),
        (
            nn.ConvTranspose2d(1, 1, 1),
            r"'0' \(ConvTranspose2d\) is a convolution that is transposed",
        ),
        (nn.BatchNorm2d(1, track_running_stats=False), "statistics of its batch"),
        (Does(lambda x: x * x), r"'0' \(Does\) applies mul to two values"),
        (Does(lambda x: x.mul(255).round() / 255), "calls round"),
        (Does(lambda x: x.mul(255).long() / 255), "computes in int64"),
        (Does(lambda x: x.half().float()), "computes in float16"),
        (Does(lambda x: -x if torch.equal(x, x.flip(3)) else x), "reads values out of a tensor"),
        (Does(lambda x: x if x.numpy().max() < 2 else -x), "out of torch with numpy"),
        (Does(lambda x: x if x.tolist() else -x), "out of torch with tolist"),
        (Does(swallowed), "calls max"),
        (Does(lambda x: x + 1e-9 * torch.randn(1)), "draws random numbers"),
        (Does(lambda x: x if random.random() < 2 else -x), "draws random numbers"),
        (Does(lambda x: x + 1e-9 * x.flip(0)), "mixes the images of a batch"),
        (Does(lambda x: x + 1e-9 * x.mean(0)), "mean over the batch"),
        (
            Does(lambda x: x + 1e-9 * torch.arange(3).view(3, 1, 1, 1)),
            "images of a batch differently",
        ),
        (Does(lambda x: x.flatten(1).softmax(1)), "after a softmax"),
        (Does(through_a_view), "changed in place through a view"),
        (Does(reused_constant), "overwrites a tensor that an earlier layer used"),
        (Does(in_a_thread), "outputs do not follow"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(layer, reason):
    model = nn.Sequential(layer, *linear()).eval()
    with pytest.raises(epsball.Unsupported, match=reason):
        graph_of(model, labelled(linear())[0])


def test_milp_names_a_layer_that_is_not_piecewise_linear():
    model = nn.Sequential(nn.Tanh(), *linear())
    with pytest.raises(epsball.Unsupported, match=r"the layer '0' \(Tanh\)"):
        certified(model, labelled(model), certifier="milp")


@pytest.mark.parametrize(
    "architecture",
    [
        MLP(size=8, width=4, channels=3),
        SmallCNN(size=8, width=2, hidden=4, channels=3, pooling="max", activation="silu"),
        MadryCNN(size=8, width=2, hidden=4, channels=3),
        PreActResNet18(width=1, activation="gelu"),
        WideResNet(depth=10, width=1),
    ],
    ids=lambda architecture: type(architecture).__name__,
)
def test_at_eps_0_the_training_bounds_have_the_models_own_gradients(architecture):
    torch.manual_seed(0)
    model, y = architecture.build().double().train(), torch.arange(6)
    x = torch.rand(6, 3, 8, 8, dtype=torch.float64)
    graph, logits = trace_for_training(model, x)
    bounds = training_margins(graph, x, y, epsball.Threat("Linf", 0))
    margins, weights = logits.gather(1, y[:, None]) - logits, list(model.parameters())
    expected = torch.autograd.grad(margins.sum(), weights, retain_graph=True)
    assert torch.allclose(bounds, margins)
    for found, true in zip(torch.autograd.grad(bounds.sum(), weights), expected, strict=True):
        assert torch.allclose(found, true, rtol=1e-4, atol=1e-4)
