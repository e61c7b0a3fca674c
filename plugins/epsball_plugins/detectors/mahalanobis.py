"""Mahalanobis distance to the nearest class (Lee et al. 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import Detector, Lessons, Seen
from epsball_plugins.detectors.joining import fit_regression, squared_distances

SMALLEST_VARIANCE = 1e-6
"""As a share of the mean one. It keeps a singular covariance invertible."""


@dataclass(frozen=True)
class Mahalanobis(Detector):
    """Distance to the nearest class mean in each layer, joined by a regression (Lee et al. 2018).

    Classes share one covariance, with Ledoit and Wolf's shrinkage. The input is scored as it is,
    without the paper's optional step towards its class.
    """

    def fit(self, lessons: Lessons) -> dict[str, Tensor]:
        state = {}
        for i, points in enumerate(lessons.reference.features):
            state[f"means.{i}"], state[f"whitening.{i}"] = gaussians(points, lessons.labels)
        table = _distances(state, lessons.contrast)
        return state | {"weights": fit_regression(table, lessons.adversarial)}

    def score(self, state: dict[str, Tensor], seen: Seen) -> Tensor:
        return _distances(state, seen) @ state["weights"]


def gaussians(points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The whitened mean of each class that occurs, and the matrix that whitens."""
    from sklearn.covariance import ledoit_wolf

    points, (classes, places) = points.double(), labels.unique(return_inverse=True)
    means = torch.stack([points[places == place].mean(0) for place in range(len(classes))])
    covariance = ledoit_wolf((points - means[places]).cpu().numpy(), assume_centered=True)[0]
    variances, axes = torch.linalg.eigh(points.new_tensor(covariance))
    whitening = axes / variances.clamp_min(SMALLEST_VARIANCE * variances.mean() + 1e-20).sqrt()
    return means @ whitening, whitening


def nearest_class(points: Tensor, means: Tensor, whitening: Tensor) -> Tensor:
    """The squared Mahalanobis distance."""
    return squared_distances(points.double() @ whitening, means).amin(1)


def _distances(state: dict[str, Tensor], seen: Seen) -> Tensor:
    layers = enumerate(seen.features)
    each = [nearest_class(f, state[f"means.{i}"], state[f"whitening.{i}"]) for i, f in layers]
    return torch.stack(each, 1)
