"""Attacks against the exact answers that linear models have."""

import itertools

import pytest
import torch
from torch import nn

import epsball
from epsball import Slope, Threat
from epsball.registry import Registry
from epsball_plugins.attacks.apgd import AutoStep, checkpoints
from specimens import Around, evaluate, linear, pictures

SIDES = 1.02, 0.98
SHORTER = dict.fromkeys(("apgd-ce", "apgd-dlr", "apgd-t", "ddn", "fmn"), ":steps=10")
SHORTER |= {"fab": ":steps=4", "fab-t": ":steps=4", "cw": ":steps=10,rounds=2"}


def radii(model, x, norm):
    """The distance to the nearest boundary, where the box is out of reach."""
    weight, logits = model[1].weight.detach().double(), model(x).detach().double()
    top, y = logits.max(1)
    slopes = (weight[y, None] - weight).norm(Threat(norm, 0).norm.dual_order, dim=2)
    return ((top[:, None] - logits) / slopes).nan_to_num(torch.inf).amin(1), y


def at_radii(classes, norm, eps, count=6):
    """`count` images for which eps is 1.02 times the radius, and as many for 0.98 times."""
    model, noise = linear(classes), pictures(count) - 0.5
    # The logits are zero on grey, so a radius grows in proportion to the distance from there.
    unit, y = radii(model, 0.5 + noise, norm)
    x = torch.cat([0.5 + noise * (eps / side / unit).float().view(-1, 1, 1, 1) for side in SIDES])
    assert x.min() > eps and x.max() < 1 - eps
    return model, (x, y.repeat(2))


def _runs_unaided(claim, norm):
    attack = claim.load()()
    return attack.access == "gradients" and norm in attack.norms


GRADIENT_ATTACKS = [
    (claim.name, norm)
    for claim in Registry().claims("attacks")
    for norm in ("Linf", "L2")
    if claim.distribution == "epsball" and _runs_unaided(claim, norm)
]


def _exactly_at_the_radius(attack, norm, classes):
    eps = 0.0004 if norm == "Linf" else 0.002
    model, data = at_radii(classes, norm, eps)
    result = evaluate(model, data, attacks=attack + SHORTER.get(attack, ""), norm=norm, eps=eps)
    assert result.robust.tolist() == [False] * 6 + [True] * 6


@pytest.mark.parametrize(("attack", "norm"), GRADIENT_ATTACKS)
def test_two_classes_break_just_beyond_the_radius_and_not_within_it(attack, norm):
    _exactly_at_the_radius(attack, norm, 2)


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize("attack", ["apgd-t", "fab-t"])
def test_ten_classes_do_too_when_each_is_tried(attack, norm):
    _exactly_at_the_radius(attack, norm, 10)


@pytest.mark.parametrize("attack", ["cw", "ddn", "fmn", "fab"])
def test_minimum_norm_attacks_come_within_two_percent_by_default(attack):
    model, x = linear(10), 0.35 + 0.3 * pictures(8)
    exact, y = radii(model, x, "L2")
    shares = evaluate(model, (x, y), attacks=attack, norm="L2", eps=1).distance / exact
    assert shares.min() > 0.999 and shares.max() < 1.02


@pytest.mark.parametrize(
    ("attack", "norm"),
    [
        ("cw:c=0.01,steps=100,rounds=4", "L2"),
        ("ddn:start=clean", "L2"),
        ("fmn:start=clean", "L2"),
        ("fmn:start=clean", "Linf"),
        ("zoo:steps=40,rounds=3,c=0.1,step_size=0.003", "L2"),
        ("hopskipjump:queries=2500", "L2"),
    ],
)
def test_the_searches_converge_without_a_linearised_start(attack, norm):
    model, x = linear(2), 0.25 + 0.5 * pictures(4, seed=3)
    exact, y = radii(model, x, norm)
    shares = evaluate(model, (x, y), attacks=attack, norm=norm, eps=1).distance / exact
    assert shares.min() > 0.999 and shares.median() < (1.1 if "zoo" in attack else 1.03)


def test_confidence_is_the_margin_that_a_break_gets():
    model, x = linear(2), 0.35 + 0.3 * pictures(4)
    y = model(x).argmax(1)
    result = evaluate(model, (x, y), attacks="cw:confidence=1,steps=100,rounds=4", norm="L2", eps=9)
    margins = epsball.Untargeted(y).margin(model(result.adversarial))
    assert margins.max() <= -1 and margins.min() > -1.05


def sparse_answers(model, x, norm):
    """On two classes, the best change uses up the values with most to give, one after another."""
    y, (first, second) = model(x).argmax(1), model[1].weight.detach()
    margins = epsball.Untargeted(y).margin(model(x)).detach()[:, None]
    slopes = (second - first) * (1 - 2 * y[:, None])
    rooms = torch.where(slopes > 0, 1 - x.flatten(1), x.flatten(1))
    gains = slopes.abs() * rooms
    order = (gains if norm == "L0" else slopes.abs()).argsort(1, descending=True)
    gains, rooms = gains.gather(1, order), rooms.gather(1, order)
    used = ((margins - gains.cumsum(1) + gains) / gains).clamp(0, 1)
    return (used.ceil() if norm == "L0" else used * rooms).sum(1).double(), y


@pytest.mark.parametrize(
    ("settings", "norm"),
    [
        ({"suite": "standard"}, "L1"),
        ({"suite": "standard"}, "L0"),
        ({"attacks": "pgd"}, "L1"),
        ({"attacks": "pgd"}, "L0"),
        ({"attacks": "apgd-ce"}, "L1"),
        ({"attacks": "fmn:steps=20"}, "L1"),
        ({"attacks": "fab:steps=10"}, "L1"),
        ({"attacks": "sigma-zero:steps=100"}, "L0"),
        ({"attacks": "sparse-rs:queries=600"}, "L0"),
    ],
    ids=str,
)
def test_sparse_attacks_break_what_the_exact_answer_allows(settings, norm):
    model, x, eps = linear(2), pictures(16), 1 if norm == "L0" else 0.8
    exact, y = sparse_answers(model, x, norm)
    result = evaluate(model, (x, y), norm=norm, eps=eps, **settings)
    clear = (exact / eps - 1).abs() > 0.03 if norm == "L1" else exact > 0
    assert result.robust[clear].equal(exact[clear] > eps) and 0 < result.robust_accuracy < 1


def test_ead_leaves_most_values_exactly_alone_and_nears_the_least_l1():
    model, x = linear(2), pictures(4)
    exact, y = sparse_answers(model, x, "L1")
    result = evaluate(model, (x, y), attacks="ead:steps=60,rounds=5,c=0.1", norm="L1", eps=9)
    assert (result.adversarial == x).float().mean() > 0.7
    assert (result.distance / exact).max() < 1.25


def test_apgd_reviews_its_step_where_the_paper_does():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]
    assert list(checkpoints(100).values()) == [22, 19, 16, 13, 10, 7, 6, 6]


def test_apgd_halves_its_step_only_when_the_loss_stops_rising():
    x = torch.full((2, 1), 0.5)
    rule, region = AutoStep(x, 0.1, 100), Threat("Linf", 0.1).around(x)
    for number in range(42):
        loss = torch.tensor([number, number % 2], dtype=torch.float)
        rule.step(number, x, Slope(loss, x, torch.ones_like(x)), region)
    assert rule.size.tolist() == pytest.approx([0.2, 0.05])


@pytest.mark.parametrize("attack", ["pgd", "apgd-ce"])
def test_two_restarts_that_break_disjoint_halves_leave_nothing(attack, monkeypatch):
    """The model has no slope. Half of the examples fall where one start lies, half at the other."""
    sides = itertools.cycle([1, -1])
    norm = type(Threat("Linf", 0).norm)
    monkeypatch.setattr(norm, "sample", lambda _, like, generator: like * 0 + next(sides))

    def wrong_on_one_side(_, x):
        moved, group = x[:, 0, 0].T - 0.5
        return torch.stack([moved * 0 + 0.05, (moved * group.sign()).detach()], 1)

    x = torch.tensor([[0.5, 0.2], [0.5, 0.8]]).repeat(3, 1).view(6, 1, 1, 2)
    model, data = Around(nn.Identity(), wrong_on_one_side), (x, [0] * 6)
    for restarts, robust in ((2, 0), (1, 0.5)):
        result = evaluate(model, data, attacks=f"{attack}:steps=2,restarts={restarts}", eps=0.1)
        assert result.robust_accuracy == robust


def test_a_lone_minimum_norm_attack_keeps_a_break_that_is_never_clear_of_rounding():
    def barely(_, x):
        margin = (0.6 - x[:, 0, 0, 0]).clamp_min(-1e-6)
        return torch.stack([1 + margin, torch.ones_like(margin)], 1)

    data = torch.full((1, 1, 1, 1), 0.5), [0]
    result = evaluate(Around(nn.Identity(), barely), data, attacks="fmn:steps=3", eps=0.3)
    assert result.robust_accuracy == 0
