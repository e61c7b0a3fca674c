"""Each loss against a value worked out another way, and the mistakes that are usual with it."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from torch import nn
from torch.nn.functional import cross_entropy, softplus

from epsball import EpsballError
from epsball_plugins.defenses.adversarial import FastTraining, FGSMTraining, PGDTraining
from epsball_plugins.defenses.free import FreeTraining
from epsball_plugins.defenses.ibp import IBPTraining
from epsball_plugins.defenses.regularised import MART, TRADES
from epsball_plugins.defenses.standard import GaussianNoise, Standard
from training.toys import batch_of, fit, linear, passing_through, spy, stateful, three_classes

NORMS = pytest.mark.parametrize(("norm", "dual"), [("Linf", 1), ("L2", 2)])


def linear_loss(batch, reach=0.0, dual=1):
    """Cross-entropy of the two-class linear model at the worst point within `reach`."""
    logits, weight = linear()(batch.x), linear()[1].weight
    margin = (logits[:, 0] - logits[:, 1]) * (1 - 2 * batch.y)
    return softplus(reach * (weight[0] - weight[1]).norm(dual) - margin).mean()


def uphill(batch):
    weight = batch.model[1].weight.detach()
    return ((weight[1] - weight[0]) * (1 - 2 * batch.y[:, None])).view_as(batch.x)


def test_standard_is_cross_entropy():
    batch = batch_of(linear())
    torch.testing.assert_close(Standard().loss(batch), linear_loss(batch))


@NORMS
@pytest.mark.parametrize("share", [0, 0.5, 0.8])
def test_fgsm_training_mixes_the_clean_loss_with_a_whole_step_from_the_image(norm, dual, share):
    batch = batch_of(linear(), norm)
    expected = share * linear_loss(batch) + (1 - share) * linear_loss(batch, 0.1, dual)
    torch.testing.assert_close(FGSMTraining(clean_share=share).loss(batch), expected)


@NORMS
def test_pgd_training_reaches_a_linear_models_worst_case(norm, dual):
    batch = batch_of(linear(), norm)
    found = PGDTraining(steps=20, step_size=0.1).loss(batch)
    torch.testing.assert_close(found, linear_loss(batch, 0.1, dual))


def test_pgds_default_steps_cross_the_ball():
    batch = batch_of(linear())
    torch.testing.assert_close(PGDTraining(steps=7).loss(batch), linear_loss(batch, 0.1))


def test_pgd_steps_shrink_and_follow_the_ramp():
    defense = PGDTraining(steps=3, step_size=0.06, last_step_size=0.02)
    path = torch.stack(passing_through(defense, batch_of(linear(), ramp=0.5)).inputs)
    assert path.diff(dim=0).abs().flatten(1).amax(1).tolist() == pytest.approx(
        [0.03, 0.02, 0.01], abs=1e-6
    )


def test_fast_training_takes_one_long_step_from_a_uniform_start():
    batch = batch_of(linear())
    loss, (start, end), _ = passing_through(FastTraining(), batch)
    noise = start - batch.x
    assert noise.std().item() == pytest.approx(0.1 / 3**0.5, rel=0.05)
    expected = batch.x + (noise + 0.125 * uphill(batch).sign()).clamp(-0.1, 0.1)
    torch.testing.assert_close(end, expected)
    torch.testing.assert_close(loss, cross_entropy(linear()(expected), batch.y))


def probabilities(model, x):
    return softmax(model(x).detach().double().numpy(), 1)


def trades_by_hand(p, q, y):
    return np.mean(-np.log(p[range(len(y)), y]) + 6 * rel_entr(p, q).sum(1))


def mart_by_hand(p, q, y):
    losses = [
        -math.log(b[label])
        - math.log(1.0001 - max(np.delete(b, label)))
        + 5 * (1 - a[label]) * rel_entr(a, b).sum()
        for a, b, label in zip(p, q, y.tolist(), strict=True)
    ]
    return np.mean(losses)


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize(
    ("defense", "by_hand"), [(TRADES(), trades_by_hand), (MART(), mart_by_hand)]
)
def test_the_regularised_losses_and_their_gradients_match_the_formulas(defense, by_hand, norm):
    """Finite differences see every path, so a detached probability or weight would show."""
    batch = batch_of(three_classes(), norm, eps=0.2)
    loss, inputs, _ = passing_through(defense, batch)
    assert batch.threat.nearly_allows(batch.x, inputs[-1]).all()
    loss.backward()

    def value(change):
        model = three_classes().double()
        model[1].bias.data[0] += change
        p, q = (probabilities(model, x.double()) for x in (batch.x, inputs[-1]))
        return by_hand(p, q, batch.y)

    assert loss.item() == pytest.approx(value(0), rel=1e-5)
    slope = (value(1e-5) - value(-1e-5)) / 2e-5
    assert batch.model[1].bias.grad[0].item() == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("defense", [TRADES(), MART()])
def test_the_regularised_attacks_start_beside_the_image_in_eval_mode(defense):
    batch = batch_of(stateful())
    _, inputs, modes = passing_through(defense, batch)
    assert (inputs[-12] - batch.x).std().item() == pytest.approx(0.001, rel=0.05)
    assert modes[-2:] == [True, True] and not any(modes[:-2])


def test_trades_attacks_the_divergence_and_mart_the_label():
    def signs(defense):
        batch = batch_of(linear())
        moved = passing_through(defense, batch).inputs[-1] - batch.x
        return (moved / 0.1 * uphill(batch).sign()).flatten(1).mean(1)

    torch.testing.assert_close(signs(MART()), torch.ones(160))
    either_way = signs(TRADES())
    torch.testing.assert_close(either_way.abs(), torch.ones(160))
    assert either_way.mean().abs() < 0.3


def test_gaussian_noise_is_fresh_and_unclipped():
    batch = batch_of(linear())
    loss, (first,), _ = passing_through(GaussianNoise(sigma=0.5), batch)
    (second,) = passing_through(GaussianNoise(sigma=0.5), batch).inputs
    assert (first - batch.x).std().item() == pytest.approx(0.5, rel=0.05)
    assert (first - second).std().item() == pytest.approx(0.5 * 2**0.5, rel=0.05)
    assert first.min() < 0 and first.max() > 1
    torch.testing.assert_close(loss, cross_entropy(linear()(first), batch.y))


@pytest.mark.parametrize("norm", ["Linf", "L2"])
def test_free_training_matches_a_plain_loop_at_the_cost_of_clean_training(norm):
    batches = []
    keys = {"optimizer": "sgd", "momentum": 0, "batch_size": 48, "select": "last", "norm": norm}
    run = fit(defense=[FreeTraining(repeats=2), spy(batches)], epochs=4, **keys)
    model, delta = linear(), torch.zeros(48, 1, 4, 4)
    for batch in batches:
        n = len(batch.x)
        point = (batch.x + delta[:n]).requires_grad_()
        loss = cross_entropy(model(point), batch.y)
        slope, *gradients = torch.autograd.grad(loss, [point, *model.parameters()])
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= 0.05 * gradient
        if norm == "Linf":
            delta[:n] = (delta[:n] + 0.1 * slope.sign()).clamp(-0.1, 0.1)
        else:
            delta[:n] = (delta[:n] + (1e9 * slope).renorm(2, 0, 0.1)).renorm(2, 0, 0.1)
    torch.testing.assert_close(run.model.state_dict(), model.state_dict())
    assert [len(batch.x) for batch in batches] == [48, 48, 48, 48, 32, 32] * 2
    assert torch.cat([batch.rows for batch in batches[:6]]).bincount().tolist() == [2] * 128


def test_a_replayed_batch_keeps_its_augmentation():
    images = []
    fit(defense=["free-at:repeats=2", spy(images, lambda batch: batch.x)], shift=1, epochs=1)
    assert torch.equal(images[0], images[1]) and not torch.equal(images[1], images[2])


@NORMS
@pytest.mark.parametrize(("ramp", "clean_share"), [(1, 0.5), (0.5, 0.75)])
def test_ibp_is_exact_on_a_linear_model_and_shifts_its_share(norm, dual, ramp, clean_share):
    """Exact only if the label's row is folded into the last layer."""
    batch = batch_of(linear(), norm, ramp=ramp)
    expected = clean_share * linear_loss(batch) + (1 - clean_share) * linear_loss(batch, 0.1, dual)
    torch.testing.assert_close(IBPTraining().loss(batch), expected)


def test_ibp_matches_intervals_from_the_corners_of_the_ball_cut_to_the_box():
    model = nn.Sequential(*three_classes(), nn.ReLU(), nn.Linear(3, 3))
    model[3].weight.data, model[3].bias.data = model[1].weight.data[:, :3], model[1].bias.data
    batch = batch_of(model, eps=0.3)
    ends = torch.stack([batch.x - 0.3, batch.x + 0.3]).clamp(0, 1).flatten(2)
    terms = ends[:, :, None] * model[1].weight
    low, high = ((t.sum(2) + model[1].bias).relu() for t in (terms.amin(0), terms.amax(0)))
    corners = torch.tensor([*itertools.product([False, True], repeat=3)])[:, None]
    logits = model[3](torch.where(corners, low, high))
    worst = (logits - logits[:, range(160), batch.y, None]).amax(0)
    torch.testing.assert_close(
        IBPTraining(clean_share=0).loss(batch), cross_entropy(worst, batch.y)
    )


def test_ibp_names_a_layer_that_it_cannot_bound():
    with pytest.raises(EpsballError, match="LayerNorm"):
        fit(nn.Sequential(*linear(), nn.LayerNorm(2)), defense="ibp")


def test_ibp_counts_its_intervals_as_two_passes_each_way():
    passes = [fit(defense=name, eps=0, lr=0.2).epochs[-1].passes for name in ("ibp", "standard")]
    assert passes[0] - passes[1] == 128 * 4


def test_robust_training_drops_a_feature_that_is_predictive_but_weak():
    y = torch.arange(400) % 2
    x = (0.47 + 0.06 * y).view(-1, 1).repeat(1, 16)
    x[:, 0] = torch.where(torch.arange(400) % 10 == 0, 1 - y, y)
    data = x.view(-1, 1, 4, 4), y
    keys = {"data": data, "epochs": 8, "validation": 100, "mean": 0.5, "std": 0.1}
    assert fit(**keys).best.robust_accuracy < 0.6
    for defense in ("pgd-at:steps=2", "fast-at", "free-at:repeats=2", "mart:steps=2"):
        assert fit(**keys, defense=defense).epochs[-1].robust_accuracy > 0.8
