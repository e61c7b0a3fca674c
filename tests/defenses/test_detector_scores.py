"""Each detector's score against an independent computation."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import KernelDensity as Reference

from epsball import Lessons, Seen
from epsball_plugins.detectors.kde import KernelDensity
from epsball_plugins.detectors.lid import IntrinsicDimension, dimension
from epsball_plugins.detectors.mahalanobis import Mahalanobis, gaussians, nearest_class
from epsball_plugins.detectors.network import DetectorNetwork

GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.arange(120) % 3
POINTS = torch.randn(120, 5, generator=GENERATOR) * torch.arange(1, 6) + 3 * LABELS[:, None]
QUERIES = 4 * torch.randn(9, 5, generator=GENERATOR)


def seen(points, classes):
    return Seen([points], torch.nn.functional.one_hot(classes, 4).float())


def lessons(points=POINTS):
    """Class 3 has no example. Attacks are far from every class."""
    contrast = seen(torch.cat([points[60:], 30 - 3 * points[:60]]), LABELS)
    reference = seen(points[:60], LABELS[:60])
    return Lessons(reference, LABELS[:60], contrast, torch.arange(120) >= 60, GENERATOR)


def test_kde_is_scikit_learns():
    detector, classes = KernelDensity(bandwidth=1.5), torch.arange(9) % 3
    found = detector.score(detector.fit(lessons()), seen(QUERIES, classes))
    fits = [Reference(bandwidth=1.5).fit(POINTS[:60][LABELS[:60] == k]) for k in range(3)]
    logs = [fits[k].score_samples(q[None])[0] for q, k in zip(QUERIES, classes, strict=True)]
    np.testing.assert_allclose(-found - 5 * np.log(1.5 * np.sqrt(2 * np.pi)), logs, rtol=1e-5)


def test_kdes_bandwidth_follows_the_features_scale():
    small, large = (KernelDensity().fit(lessons(POINTS * k))["bandwidth"] for k in (1, 1000))
    assert large / small == pytest.approx(1000, rel=1e-3) and 1 < small < 4


def test_mahalanobis_is_scipys_with_one_covariance_about_the_class_means():
    means = np.stack([POINTS[k::3].double().mean(0) for k in range(3)])
    precision = LedoitWolf(assume_centered=True).fit(POINTS.numpy() - means[LABELS]).precision_
    expected = [min(mahalanobis(q, mean, precision) ** 2 for mean in means) for q in QUERIES]
    np.testing.assert_allclose(nearest_class(QUERIES, *gaussians(POINTS, LABELS)), expected)


@pytest.mark.parametrize("true", [2, 6])
def test_lid_finds_a_known_dimension(true):
    flat = torch.randn(4000, true, generator=GENERATOR)
    points = flat @ torch.linalg.qr(torch.randn(30, true, generator=GENERATOR)).Q.T
    # The points are among their own neighbours, and must pass over themselves.
    assert dimension(points[:200], points, 50).median() == pytest.approx(true, rel=0.12)


DEGENERATE = {
    "ordinary": POINTS,
    "singular covariance": torch.cat([POINTS, POINTS, 0 * POINTS], 1),
    "duplicate points": POINTS[:6].repeat(20, 1),
    "one point": torch.ones(120, 5),
}


@pytest.mark.parametrize("name", DEGENERATE)
@pytest.mark.parametrize(
    "detector", [KernelDensity(), IntrinsicDimension(), Mahalanobis(), DetectorNetwork()], ids=str
)
def test_degenerate_features_and_an_empty_class_still_score(detector, name):
    given = lessons(DEGENERATE[name])
    if isinstance(detector, DetectorNetwork):
        given.contrast.features[0] = detector.summarise(given.contrast.features[0])
    state, leaf = detector.fit(given), given.contrast.features[0].clone().requires_grad_()
    scores = detector.score(state, seen(leaf, torch.full_like(LABELS, 3)))
    assert scores.isfinite().all() and torch.autograd.grad(scores.sum(), leaf)[0].isfinite().all()
    assert name == "one point" or scores[60:].median() > scores[:60].median()
    alone = detector.score(state, seen(leaf[:1], torch.tensor([3])))
    torch.testing.assert_close(alone, scores[:1], rtol=1e-4, atol=1e-4)
