"""Smoothing against a linear model, whose vote and radius are known, and against simulation."""

import numpy as np
import pytest
import torch
from networks import Does
from scipy.special import ndtr

import epsball
from epsball_plugins.certifiers import smoothing
from epsball_plugins.certifiers.smoothing import Smoothing, exceeds
from specimens import codes

SIGMA = 0.1
HALF_PLANE = Does(lambda x: torch.cat([x.flatten(1) - 0.5, 0.5 - x.flatten(1)], 1))


def at(distances):
    x = 0.5 + SIGMA * torch.as_tensor(distances, dtype=torch.float32).view(-1, 1, 1, 1)
    return x, torch.zeros(len(x))


def radii(distances, **options):
    certifier = Smoothing(SIGMA, **options)
    bound = epsball.certify(HALF_PLANE, at(distances), certifier=certifier, batch_size=10**6)
    return bound.radius / SIGMA


@pytest.mark.parametrize("two_sided", [False, True])
def test_the_radius_approaches_the_exact_distance(two_sided):
    exact = torch.tensor([0.25, 1, 2, 3])
    gaps = [exact - radii(exact, draws=n, two_sided=two_sided) for n in (100, 5000, 300_000)]
    assert (gaps[0] > gaps[1]).all() and (gaps[1] > gaps[2]).all()
    assert (gaps[2] > 0).all() and (gaps[2] < 0.025 * exact + 0.005).all()


@pytest.mark.parametrize("two_sided", [False, True])
def test_the_radius_is_too_large_with_probability_at_most_alpha(two_sided):
    exact = torch.linspace(0.2, 3, 800)
    over = (radii(exact, draws=1000, alpha=0.1, two_sided=two_sided) > exact).double().mean()
    assert 0.01 < over <= 0.1


def simulate(true, needed, n, most, alpha):
    generator, used = np.random.default_rng(0), []

    def hits(rows, draws):
        used.append(len(rows) * draws)
        return generator.binomial(draws, true, len(rows))

    return exceeds(hits, n, needed, most, alpha).mean(), sum(used) / n


@pytest.mark.parametrize("needed", [0.5, float(ndtr(1)), float(ndtr(2.5))])
def test_at_the_threshold_early_stopping_keeps_within_alpha(needed):
    assert 0.005 < simulate(needed, needed, 2000, 20_000, 0.1)[0] <= 0.1


@pytest.mark.parametrize(
    ("true", "share", "most"), [(0.99, 1, 150), (0.5, 0, 50), (0.848, 0.97, 70_000)]
)
def test_early_stopping_keeps_its_power_with_fewer_draws(true, share, most):
    certified, draws = simulate(true, float(ndtr(1)), 200, 100_000, 0.001)
    assert certified == pytest.approx(share, abs=0.03) and draws < most


def test_two_sided_gains_when_the_rest_of_the_vote_is_split():
    def scores(x):
        return torch.cat([x.new_full((len(x), 1), 0.58), x.flatten(1)], 1)

    data = torch.full((1, 1, 2, 2), 0.4), torch.zeros(1)
    one, two = (
        epsball.certify(Does(scores), data, certifier=Smoothing(SIGMA, 5000, two_sided=two)).radius
        for two in (False, True)
    )
    assert 1.2 * one < two


def test_predict_abstains_on_the_boundary_and_on_nan():
    torch.manual_seed(0)
    x, voter = at([-1, 0, 0.2, 3])[0], Smoothing(SIGMA)
    assert voter.predict(HALF_PLANE, x).tolist() == [1, -1, 0, 0]
    assert voter.predict(lambda x: HALF_PLANE(x) * torch.nan, x[:1]).tolist() == [-1]


def test_memory_does_not_grow_with_the_draws(monkeypatch):
    monkeypatch.setitem(smoothing.NOISE_VALUES, "cpu", 500)
    sizes = []
    counts = Smoothing(SIGMA).count(
        lambda x: sizes.append(len(x)) or HALF_PLANE(x), at([0, 9])[0], 7001
    )
    assert max(sizes) == 500 and counts.sum(1).tolist() == [7001, 7001] == [
        sum(sizes) / 2,
        counts[1, 0],
    ]


def test_the_run_is_about_the_smoothed_classifier(tmp_path):
    """The model is wrong on a thin stripe through the first image, which its vote ignores."""
    model = Does(lambda x: HALF_PLANE(x) * ((x.flatten(1) - 0.75).abs() - 0.001).sign())
    calls = []
    model.register_forward_pre_hook(lambda _, inputs: calls.append(len(inputs[0])))
    data = at([2.5, 0.5, -1])
    settings = {"eps": SIGMA, "attacks": "pgd:steps=5", "out": tmp_path}
    result = epsball.evaluate(model, data, certifier=f"smoothing:sigma={SIGMA}", **settings)
    assert result.record.verdicts == "cbm" and result.cost.forward == sum(calls) < 2000
    assert model(data[0]).argmax(1)[0] == 1
    record = result.record
    assert record.model.vote == "smoothing" and record.model.name.endswith("under smoothing")
    assert record.threat.norm == "L2" and record.certifiers[0].failure_probability == 0.001
    assert epsball.verify(tmp_path, model).certificates == 1

    text = (tmp_path / "record.json").read_text()
    (tmp_path / "record.json").write_text(text.replace(f'"eps": {SIGMA}', '"eps": 0.45'))
    assert epsball.verify(tmp_path, Does(lambda x: HALF_PLANE(x - 0.2))).problems


def test_certify_plots_the_radii_and_says_when_eps_is_out_of_reach(tmp_path):
    certifier = Smoothing(SIGMA, draws=100, early=False)
    bound = epsball.certify(HALF_PLANE, at([1, 4]), certifier=certifier, eps=0.3, out=tmp_path)
    assert "out-of-reach" in codes(bound.flags) and 0 < bound.radius[0] < bound.radius[1] < 0.3
    assert (tmp_path / "certified.png").read_bytes().startswith(b"\x89PNG")
