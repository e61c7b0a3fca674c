from pathlib import Path

import pytest
import torch
from torch.nn import functional

import epsball
from epsball import EpsballError
from epsball.loading.models import load_model
from epsball.registry import Registry
from epsball.training.reading import read_recipe
from epsball_plugins import models
from epsball_plugins.datasets.mnist import MNIST

ROOT = Path(__file__).parents[1]


def build(spec, **keys):
    return load_model(spec, Registry(), untrained=True, **keys).module.eval()


@pytest.mark.parametrize(
    ("spec", "parameters"),
    [
        ("mlp:width=100,depth=1", 784 * 100 + 100 + 100 * 10 + 10),
        ("small-cnn", 166_406),
        ("madry-cnn", 3_274_634),
        ("preact-resnet18", 11_172_170),
        ("preact-resnet18:final_norm=false", 11_171_146),
        ("wide-resnet", 36_479_194),
        ("wide-resnet:depth=34", 46_160_474),
        ("wide-resnet:depth=70,width=16", 266_796_506),
    ],
)
def test_parameter_counts_are_the_published_ones(spec, parameters):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build(spec).parameters()) == parameters


@pytest.mark.parametrize(
    "spec",
    [
        "mlp:size=11,depth=0",
        "small-cnn:size=11,activation=gelu",
        "small-cnn:size=11,pooling=max",
        "small-cnn:size=11,pooling=average",
        "small-cnn:size=11,saturate=0.1",
        "compact-cnn:size=11,width=2",
        "madry-cnn:size=11,hidden=4",
        "preact-resnet18:width=2",
        "wide-resnet:depth=10,width=1",
    ],
)
def test_options_fit_other_data_and_every_parameter_is_used(spec):
    model = build(f"{spec},channels=2,classes=7")
    logits = model(torch.full((3, 2, 11, 11), 0.3))
    logits.sum().backward()
    assert logits.shape == (3, 7)
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("spec", "keys"),
    [
        ("preact-resnet18", "conv1 layer1.1.bn2 layer2.0.shortcut.0 layer4.1.conv2 bn linear"),
        ("wide-resnet", "conv1 block1.layer.0.convShortcut block3.layer.3.bn2 bn1 fc"),
    ],
)
def test_state_dicts_have_the_usual_keys(spec, keys):
    with torch.device("meta"):
        assert {f"{key}.weight" for key in keys.split()} <= build(spec).state_dict().keys()


@pytest.mark.parametrize(("convex", "share"), [(False, 1), (True, 0.5)])
def test_a_residual_block_is_the_papers(convex, share):
    group = build(f"wide-resnet:depth=16,width=1,convex={convex}").block2.layer
    x = torch.randn(2, 16, 8, 8, generator=torch.Generator().manual_seed(0))

    def pre(t):
        return (t / (1 + 1e-5) ** 0.5).relu()

    def branch(block, t, stride):
        inner = functional.conv2d(pre(t), block.conv1.weight, stride=stride, padding=1)
        return functional.conv2d(pre(inner), block.conv2.weight, padding=1)

    y = branch(group[0], x, 2) + functional.conv2d(pre(x), group[0].convShortcut.weight, stride=2)
    torch.testing.assert_close(group(x), share * (share * y + branch(group[1], share * y, 1)))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("wide-resnet:depth=30", "depth is 30"),
        ("small-cnn:size=3", "size"),
        ("mlp:width=0", "width"),
    ],
)
def test_impossible_options_are_refused(spec, message):
    with pytest.raises(EpsballError, match=message):
        build(spec)


def accuracy(model):
    images, labels = (torch.from_numpy(part) for part in MNIST().load("test", 1000))
    return (model(images.permute(0, 3, 1, 2) / 255).argmax(1) == labels).float().mean().item()


def test_the_bundled_model_is_small_accurate_robust_and_of_its_recipe():
    weights = Path(models.__file__).with_name("mnist_robust.safetensors")
    assert weights.stat().st_size < 2_000_000
    from_recipe = build(read_recipe(weights.with_suffix(".toml"), {}).model, weights=weights)
    assert accuracy(build("mnist-robust")) == accuracy(from_recipe) >= 0.98
    assert epsball.evaluate("mnist-robust", n=100, attacks="pgd:steps=10").robust_accuracy >= 0.88


@pytest.mark.parametrize("name", ["mnist_silu", "mnist_maxpool"])
def test_the_benchmarks_weights_fit_their_recipes(name):
    recipe = read_recipe(ROOT / "benchmarks" / "recipes" / f"{name}.toml", {})
    weights = ROOT / "benchmarks" / "weights" / f"{name}.safetensors"
    assert accuracy(build(recipe.model, weights=weights)) > 0.95


@pytest.mark.parametrize(
    "weights", sorted(ROOT.glob("leaderboard/weights/mnist_*")), ids=lambda path: path.stem
)
def test_the_leaderboards_weights_fit_their_recipes(weights):
    recipe = read_recipe(ROOT / "leaderboard" / "recipes" / f"{weights.stem}.toml", {})
    assert accuracy(build(recipe.model, weights=weights)) > 0.92
