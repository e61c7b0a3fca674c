"""The linear, tilting and Tsipras experiments, against answers worked out apart from them."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import binom, norm
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

import epsball
from specimens import Around, convolutional, labelled, linear, pictures

DUALS = {"Linf": 1, "L2": 2}


def explain(*arguments, **settings):
    return epsball.explain(*arguments, device="cpu", **settings)


def inside(n=40):
    """Images that no small step takes out of the box, and two classes."""
    return 0.25 + pictures(n) / 2, torch.arange(n) % 2


@pytest.mark.parametrize("name", DUALS)
def test_a_linear_model_achieves_what_its_weights_predict(name):
    model = linear(classes=2)
    normal = (model[1].weight[1] - model[1].weight[0]).detach()
    table = explain(model, inside(), theory="linear:dimensions=36", norm=name, eps=0.2)["linear"]
    assert list(table.eps) == [0.0125, 0.025, 0.05, 0.1, 0.2]
    exact = table.eps.to_numpy() * float(normal.norm(DUALS[name]))
    for key in ("predicted", "predicted_in_box", "one_step", "many_steps"):
        assert table[key].to_numpy() == pytest.approx(exact, rel=1e-4)
    assert table.cosine.to_numpy() == pytest.approx(1)


@pytest.mark.parametrize(("name", "power"), [("Linf", 1), ("L2", 0.5)])
def test_the_rise_grows_with_dimension_and_noise_does_not_keep_up(name, power):
    theory = "linear:steps=2,budgets=0.1,dimensions=[16,256,1024]"
    table = explain(theory=theory, norm=name)["linear_dimension"]
    sizes = table.dimension.to_numpy()
    for key in ("predicted", "one_step", "many_steps"):
        assert table[key].to_numpy() == pytest.approx(0.1 * 0.05 * sizes**power, rel=1e-3)
    assert table.noise.to_numpy() == pytest.approx(0.1 * 0.05 * sizes ** (power - 0.5), rel=0.25)


def test_the_box_stops_the_values_that_would_leave_it():
    model = linear(classes=2)
    normal = (model[1].weight[1] - model[1].weight[0]).detach()
    black = torch.zeros(2, 1, 6, 6), torch.zeros(2, dtype=torch.long)
    last = explain(model, black, theory="linear:steps=2", eps=0.1)["linear"].iloc[-1]
    assert last.predicted == pytest.approx(0.1 * float(normal.abs().sum()))
    for key in ("predicted_in_box", "one_step", "many_steps"):
        assert last[key] == pytest.approx(0.1 * float(normal.clamp_min(0).sum()), rel=1e-4)


def test_a_network_is_linear_only_nearby():
    model = convolutional()
    theory = "linear:budgets=[0.0002,0.3],dimensions=36"
    near, far = explain(model, labelled(model), theory=theory, eps=0.3)["linear"].itertuples()
    assert near.one_step == pytest.approx(near.predicted, rel=0.02) and near.cosine > 0.99
    assert far.many_steps > 1.1 * far.one_step and far.cosine < 0.9


def gaussians(n, spread, offset):
    y = torch.arange(n) % 2
    noise = torch.randn(n, len(spread), generator=torch.Generator().manual_seed(n))
    return 0.5 + spread * noise + offset * (2 * y[:, None] - 1), y


def degrees(first, second):
    return math.degrees(math.acos(first @ second / np.linalg.norm(first) / np.linalg.norm(second)))


def test_the_tilt_between_gaussians_is_the_closed_form():
    spread, offset = torch.tensor([0.05, 0.002]), torch.tensor([0.1, 0.002])
    theory = "tilting:decays=[1e-8,1e-4,1e-3,10]"
    table = explain(data=gaussians(40_000, spread, offset), theory=theory)["tilting"]
    spread, offset = spread.double().numpy(), offset.double().numpy()
    for row in table.itertuples():
        normal = offset / (spread**2 + row.weight_decay)
        assert row.angle == pytest.approx(degrees(normal, offset), abs=1)
        cosine = math.cos(math.radians(row.angle))
        assert row.distance == pytest.approx(np.linalg.norm(offset) * cosine, rel=0.01)
        assert row.low_variance_energy == pytest.approx(1 - cosine**2, abs=0.01)
        exact = norm.cdf(normal @ offset / np.linalg.norm(normal * spread))
        assert row.accuracy == pytest.approx(exact, abs=0.004)
    assert table.angle.is_monotonic_decreasing and table.angle[0] > 80 and table.angle[3] < 0.1


@pytest.mark.parametrize("n", [12, 200], ids=["fewer examples than values", "more"])
def test_the_fit_and_the_components_are_scikit_learns(n):
    spread = torch.logspace(-1.2, -2.5, 20)
    (x, y), tested = gaussians(n, spread, spread / 2), gaussians(50, spread, spread / 2)
    theory = "tilting:decays=[1e-5,0.01],leading=0.9"
    table = explain(data=tested, train_data=(x, y), theory=theory)["tilting"]
    x, y = x.double().numpy(), y.numpy()
    means, leading = (x[y == 0].mean(0), x[y == 1].mean(0)), PCA(0.9).fit(x).components_
    for row in table.itertuples():
        fit = Ridge(n * row.weight_decay).fit(x, 2 * y - 1)
        unit = fit.coef_ / np.linalg.norm(fit.coef_)
        assert row.angle == pytest.approx(degrees(unit, means[1] - means[0]))
        assert row.low_variance_energy == pytest.approx(1 - ((leading @ unit) ** 2).sum())
        assert row.distance == pytest.approx(fit.predict([means[1]])[0] / np.linalg.norm(fit.coef_))
        assert row.accuracy == ((fit.predict(tested[0]) > 0) == tested[1].numpy()).mean()


def test_a_models_tilt_is_that_of_its_weights():
    model = linear()
    x, y = data = labelled(model, 200)
    theory = "tilting:classes=[3,1],decays=1"
    row = explain(model, data, theory=theory)["tilting"].iloc[-1]
    normal = (model[1].weight[1] - model[1].weight[3]).detach().numpy()
    gap = (x[y == 1][::2].mean(0) - x[y == 3][::2].mean(0)).flatten().numpy()
    assert row.angle == pytest.approx(degrees(normal, gap), abs=1e-3) and row.accuracy == 1
    flat = Around(model, lambda model, x: model(x.detach()))
    assert explain(flat, data, theory=theory).summary()["tilting"][-1]["angle"] is None


def test_tsipras_distribution_scores_its_closed_forms():
    p, weak, eta, n = 0.8, 9, 0.4, 4000
    theory = f"trade-off:p={p},dimension={weak},eta={eta},draws={n}"
    table = explain(theory=theory, attacks="fgsm")["tsipras"]
    first, last = table.iloc[0], table.iloc[-1]
    assert first.clean_closed_form == pytest.approx(norm.cdf(eta * weak**0.5))
    assert first.robust_closed_form == pytest.approx(norm.cdf(-eta * weak**0.5))
    assert last.clean_closed_form == last.robust_closed_form == pytest.approx(p)
    assert first.robust_bound == pytest.approx(norm.sf(eta * weak**0.5) * p / (1 - p))
    for kind in ("clean", "robust"):
        low, high = binom.interval(0.999, n, table[f"{kind}_closed_form"])
        assert (n * table[f"{kind}_accuracy"]).between(low, high).all()
    assert (table.robust_closed_form <= table.robust_bound + 1e-12).all()
    assert table.robust_accuracy.nunique() > 3


def test_a_random_model_is_not_judged_by_its_luckiest_draw():
    net, x = linear(2), 0.3 + 0.4 * pictures(10)
    noisy = Around(net, lambda model, x: model(x + 0.2 * torch.randn_like(x)))
    theory = "linear:budgets=0.01,dimensions=36"
    (row,) = explain(noisy, (x, net(x).argmax(1)), eps=0.01, theory=theory).summary()["linear"]
    exact = 0.01 * float(net[1].weight.detach().diff(dim=0).abs().sum())
    for key in ("predicted", "one_step", "many_steps"):
        assert row[key] == pytest.approx(exact, rel=1e-3)
    assert row["noise"] < exact / 2
