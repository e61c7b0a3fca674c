"""No point lies outside a bound, and the bounds are as tight as their definitions."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from networks import (
    AFFINE,
    PIECEWISE,
    POOLS,
    SMOOTH,
    Does,
    build,
    graph_of,
    margins_at,
    networks,
    visited,
)
from torch import nn

import epsball
from epsball import Threat
from epsball.testing import check_certifier
from epsball_plugins.certifiers.backward import LinearBounds
from epsball_plugins.certifiers.ball import Ball
from epsball_plugins.certifiers.crown import tightened
from epsball_plugins.certifiers.graph.affine import Box
from epsball_plugins.certifiers.intervals import Intervals
from epsball_plugins.certifiers.lipschitz import Gains
from epsball_plugins.certifiers.spectral import operator_norm

THREATS = st.builds(Threat, st.sampled_from(["Linf", "L2"]), st.sampled_from([0, 1e-3, 0.03, 0.3]))
EVERY_STEP = [(n % len(AFFINE + POOLS), n) for n in range(len(PIECEWISE + SMOOTH))]


def with_every_step(test):
    for first in range(0, len(EVERY_STEP), 3):
        test = example((EVERY_STEP[first : first + 3], 0), Threat(("Linf", "L2")[first % 2], 0.03))(
            test
        )
    return test


@settings(max_examples=12)
@given(networks(), THREATS)
@with_every_step
def test_no_point_is_outside_any_bound(network, threat):
    model, x, y = build(*network)
    graph, ball, points = graph_of(model, x), Ball(x.double(), threat), visited(model, x, y, threat)
    margins = margins_at(model, points, y).scatter(
        2, y.expand(len(points), -1)[..., None], math.inf
    )
    intervals, linear = Intervals(graph, ball).proven_margins(y), tightened(graph, ball, y, 1e30)
    assert (intervals <= linear.margins).all() and (linear.margins <= margins).all()
    assert intervals.gather(1, (y[:, None] + 1) % 3).isfinite().all()

    gains, clean = Gains(graph, x.device), graph(x.double())
    distances = (points.double() - x).flatten(2).norm(dim=2)
    for number, values in enumerate(graph(points.flatten(0, 1).double())):
        values = values.unflatten(0, points.shape[:2])
        low, high = linear.bounds.intervals.boxes[number]
        assert (low <= values).all() and (values <= high).all()
        moved = (values - clean[number]).flatten(2).norm(dim=2)
        assert (moved <= gains.constants[number] * distances + 1e-12).all()
    assert (margins.amin(2) > 0)[distances < gains.radius(x.double(), y)].all()


@settings(max_examples=4)
@given(networks(AFFINE, PIECEWISE[:3]), st.sampled_from([0.01, 0.03]))
def test_the_certified_sets_nest_within_the_unbroken(network, eps):
    model, x, _ = build(network[0][:1], network[1], shape=(1, 3, 3))
    model[-1].bias -= model(x).mean(0)  # The images then lie near the boundaries.
    data = x, model(x).argmax(1)
    sets = [
        epsball.certify(model, data, certifier=c, eps=eps).certified
        for c in ("ibp", "crown", "milp")
    ]
    sets.append(epsball.evaluate(model, data, eps=eps, attacks="pgd:steps=10").robust)
    assert all((inner <= outer).all() for inner, outer in pairwise(sets))


@pytest.mark.parametrize(
    ("name", "norm"),
    [
        ("ibp", "Linf"),
        ("crown", "L2"),
        ("lipschitz", "L2"),
        ("milp", "Linf"),
        ("smoothing:draws=99,votes=9", "L2"),
    ],
)
def test_each_certifier_passes_the_kit(name, norm):
    check_certifier(name, norms=norm, examples=1)


@pytest.mark.parametrize("make", SMOOTH)
def test_a_smooth_activations_constants_and_lines(make):
    model = nn.Sequential(nn.Flatten(), make())
    smooth = graph_of(model, torch.rand(3, 1, 1, 2)).nodes[-1].operation
    x = torch.linspace(-12, 6, 4000, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(model[1](x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x)
    assert 0.98 * smooth.steepest <= slope.abs().max() <= smooth.steepest
    assert 0.98 * smooth.curvature <= curvature.abs().max() <= smooth.curvature
    if smooth.valley is not None:
        valley = torch.tensor(smooth.valley, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.grad(model[1](valley), valley)[0].abs() < 1e-9

    ends = torch.tensor([-30, -4, -1.5, -0.7, -0.01, 0, 0.3, 2, 25], dtype=torch.float64)
    box = Box(*torch.combinations(ends, with_replacement=True).T)
    x, lines = (
        box.low.lerp(box.high, torch.linspace(0, 1, 301).double()[:, None]),
        smooth.lines(box),
    )
    assert (lines.slope * x + lines.offset <= model[1](x) + 1e-9).all()
    assert (lines.upper_slope * x + lines.upper_offset >= model[1](x) - 1e-9).all()


def textbook_crown(layers, low, high):
    """Dense CROWN for one example, where `layers` are (matrix, shift) with ReLUs between."""
    boxes = []
    for depth, (matrix, shift) in enumerate(layers):
        weights, constant = torch.cat([matrix, -matrix]), torch.cat([shift, -shift])
        for (before, bias), (lo, up) in zip(layers[:depth][::-1], boxes[::-1], strict=True):
            chord = up.relu() / (up.relu() + (-lo).relu()).clamp_min(1e-300)
            constant = constant + weights.clamp(max=0) @ (chord * (-lo).relu())
            weights = weights.clamp(min=0) * (up > -lo) + weights.clamp(max=0) * chord
            weights, constant = weights @ before, constant + weights @ bias
        least = weights.clamp(min=0) @ low + weights.clamp(max=0) @ high + constant
        boxes.append((least[: len(matrix)], -least[len(matrix) :]))
    return boxes[-1][0]


def as_matrix(layer, x):
    shift = layer(torch.zeros_like(x[:1])).flatten()
    eye = torch.eye(x[0].numel(), dtype=x.dtype).view(-1, *x.shape[1:])
    return (layer(eye).flatten(1) - shift).T, shift


def test_crown_on_windows_equals_dense_crown():
    torch.manual_seed(0)
    head = nn.Sequential(nn.Flatten(), nn.Linear(2 * 5 * 6, 2))
    layers = [nn.Conv2d(1, 3, 3, 1, 1), nn.Conv2d(3, 2, 4, 2, 1), nn.Conv2d(2, 2, 2, 1, 1), head]
    model = nn.Sequential(*(part for layer in layers for part in (nn.ReLU(), layer)))[1:]
    model, x = model.double().requires_grad_(False), torch.rand(2, 1, 9, 10, dtype=torch.float64)
    ball, y = Ball(x, Threat("Linf", 0.02)), torch.zeros(2, dtype=torch.long)
    matrices = [as_matrix(layer, model[: 2 * n](x)) for n, layer in enumerate(layers)]
    matrices[-1] = tuple(part[:1] - part[1:] for part in matrices[-1])
    expected = [
        textbook_crown(matrices, lo.flatten(), up.flatten())
        for lo, up in zip(*ball.box, strict=True)
    ]
    bounds = LinearBounds(graph_of(model, x), ball)
    found = bounds.margins(y, x.new_tensor([math.inf, -math.inf]).repeat(2, 1), 0)[:, 1]
    gain = found - torch.cat(expected)  # Intervals tighten a few hidden units further.
    assert ((gain > -1e-7) & (gain < 1e-4)).all()
    assert (found > bounds.intervals.margins(y)[:, 1] + 1e-3).all()


def test_past_its_units_crown_keeps_the_intervals_and_says_so():
    model, x, y = build([(0, 0)], 0)
    graph, ball = graph_of(model, x), Ball(x.double(), Threat("Linf", 0.3))
    few, all_units = (tightened(graph, ball, y, 1e30, units).margins for units in (0, 10**6))
    assert (few < all_units).any() and (few >= Intervals(graph, ball).proven_margins(y)).all()
    (note,) = epsball.certify(model, (x, y), certifier="crown:units=0", eps=0.3).notes
    assert note.startswith("partly-tightened")


@pytest.mark.parametrize("make", AFFINE[:4])
def test_a_convolutions_norm_is_above_its_matrixs_and_near_it(make):
    torch.manual_seed(0)
    layer, x = make(2).double().requires_grad_(False), torch.rand(3, 2, 12, 11, dtype=torch.float64)
    graph = graph_of(nn.Sequential(layer, nn.Flatten()), x)
    true = torch.linalg.matrix_norm(as_matrix(layer, x)[0], 2)
    assert true <= Gains(graph, x.device).total
    if layer.padding_mode == "zeros":
        assert operator_norm(graph.nodes[1].operation, torch.ones_like(x[:1])) <= 1.1 * true


@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_on_a_linear_model_the_bounds_meet_the_exact_distance(norm):
    torch.manual_seed(0)
    layer, x = nn.Linear(9, 2).requires_grad_(False), torch.full((1, 1, 3, 3), 0.5)
    layer.bias += torch.tensor([0.05, 0]) - layer(x.flatten())
    model, data = nn.Sequential(nn.Flatten(), layer), (x, torch.zeros(1))
    exact = 0.05 / float(Threat(norm, 0).norm.dual(layer.weight[:1] - layer.weight[1:]))
    for name in ("ibp", "crown", "milp" if norm == "Linf" else "lipschitz"):
        for share in (0.999, 1.0001):
            bound = epsball.certify(model, data, certifier=name, norm=norm, eps=share * exact)
            assert bound.certified_accuracy == (share < 1)


@pytest.mark.parametrize("name", ["ibp", "crown", "lipschitz", "milp"])
def test_a_break_that_only_rounding_makes_is_not_certified(name):
    """In exact arithmetic the margin stays at 1e-4, but float32 has steps of 5e-4 near 4096."""

    def scores(x):
        shifted = (x.flatten(1) + 4096) - 4096
        return torch.cat([shifted - 0.5, x.new_zeros(len(x), 1)], 1)

    model, x, y = Does(scores), torch.full((1, 1, 1, 1), 0.875), torch.zeros(1)
    assert model(x)[0, 0] > 0 and model(x - 0.3748)[0, 0] == 0
    assert epsball.certify(model, (x, y), certifier=name, eps=0.3749).certified_accuracy == 0
    assert (
        epsball.certify(model, (x.double(), y), certifier=name, eps=0.3749).certified_accuracy == 1
    )


@pytest.mark.parametrize("name", ["ibp", "crown", "lipschitz", "milp"])
def test_a_model_that_may_overflow_is_not_certified(name):
    def scores(x):
        huge = (x.flatten(1) - 0.5).relu() * 1e30 * 1e30
        return torch.cat([huge + 1, x.new_zeros(len(x), 1)], 1)

    data = torch.full((1, 1, 1, 1), 0.4), torch.zeros(1)
    result = epsball.evaluate(Does(scores), data, certifier=name, eps=0.2, attacks="fgsm")
    assert not result.certified.any()


def test_every_tensor_is_made_on_a_stated_device():
    model, x, y = build([(0, 7), (13, 0), (11, 2)], 0)
    relus, small, labels = build([], 0, shape=(1, 3, 3))

    def verdicts():
        runs = [
            (model, (x, y), ["ibp", "crown", "lipschitz"], "L2"),
            (relus, (small, labels), "milp", "Linf"),
        ]
        runs.append((model, (x, y), "smoothing:draws=50,votes=50", "L2"))
        return [
            epsball.certify(m, data, certifier=c, norm=norm, eps=0.3, device="cpu").record.verdicts
            for m, data, c, norm in runs
        ]

    expected = verdicts()
    with torch.device("meta"):
        assert verdicts() == expected


def test_flattening_before_a_relu_gives_the_same_certificates():
    torch.manual_seed(0)
    front = nn.Conv2d(1, 4, 4, 2, 1), nn.ReLU(), nn.Conv2d(4, 6, 3, 2, 1)
    head, x = nn.Linear(96, 3), torch.rand(60, 1, 16, 16)
    early = nn.Sequential(*front, nn.Flatten(), nn.ReLU(), head)
    late = nn.Sequential(*front, nn.ReLU(), nn.Flatten(), head)
    data, counts = (x, late(x).argmax(1)), set()
    for eps in (0.005, 0.01, 0.02, 0.04):
        first, second = (
            epsball.certify(m, data, certifier="crown", eps=eps) for m in (early, late)
        )
        assert first.certified.equal(second.certified)
        counts.add(int(first.certified.sum()))
    assert counts - {0, 60}
