"""Kernel density in the last hidden layer (Feinman et al. 2017)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from epsball import Detector, Lessons, Positive, Seen
from epsball_plugins.detectors.joining import squared_distances


@dataclass(frozen=True)
class KernelDensity(Detector):
    """Low density among clean images of the predicted class (Feinman et al. 2017).

    The score is minus the log of the mean Gaussian kernel. By default `bandwidth` is the one that
    best predicts each reference image from the others. A class with no reference image is compared
    with them all.
    """

    contrast_images: ClassVar[int] = 0
    bandwidth: Positive | None = None

    def default_layers(self, stages: list[str]) -> list[str]:
        return stages[-1:]

    def fit(self, lessons: Lessons) -> dict[str, Tensor]:
        points, labels = torch.cat(lessons.reference.features, 1), lessons.labels
        bandwidth = self.bandwidth or _likeliest_bandwidth(points, labels)
        return {"points": points, "labels": labels, "bandwidth": points.new_tensor(bandwidth)}

    def score(self, state: dict[str, Tensor], seen: Seen) -> Tensor:
        peers = state["labels"] == seen.logits.argmax(1, keepdim=True)
        peers |= ~peers.any(1, keepdim=True)
        distances = squared_distances(torch.cat(seen.features, 1), state["points"])
        kernels = (distances / (-2 * state["bandwidth"] ** 2)).masked_fill(~peers, -torch.inf)
        return peers.sum(1).log() - kernels.logsumexp(1)


def _likeliest_bandwidth(points: Tensor, labels: Tensor) -> float:
    """By leave-one-out likelihood, whose maximum is a fixed point. Duplicates are left out too."""
    distances = squared_distances(points[:500], points)
    peers = (labels[:500, None] == labels) & (distances > 1e-12 * distances.mean())
    distances, peers = distances[peers.any(1)], peers[peers.any(1)]
    if not len(distances):
        return 1
    variance = distances[peers].mean() / points.shape[1]
    for _ in range(10):
        weights = (distances / (-2 * variance)).masked_fill(~peers, -torch.inf).softmax(1)
        variance = (weights * distances).sum(1).mean() / points.shape[1]
    return float(variance.sqrt())
