"""Local intrinsic dimensionality (Ma et al. 2018)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from epsball import Detector, EpsballError, Lessons, Seen
from epsball_plugins.detectors.joining import fit_regression, squared_distances


@dataclass(frozen=True)
class IntrinsicDimension(Detector):
    """Local intrinsic dimension in each layer, joined by a regression (Ma et al. 2018).

    Each is estimated from the `k` nearest of `batch` clean images, which are the same for every
    input, so that no score depends on the rest of its batch. By default `k` is searched for, as in
    the paper: it is the tenth of the batch that best separates the attacks that it is fitted on.
    """

    k: Annotated[int, Field(ge=2)] | None = None
    batch: Annotated[int, Field(ge=3)] = 100

    @property
    def reference_images(self) -> int:  # type: ignore[override]
        return self.batch

    def fit(self, lessons: Lessons) -> dict[str, Tensor]:
        from sklearn.metrics import roc_auc_score

        count, truth = len(lessons.labels), lessons.adversarial
        choices = [self.k] if self.k else sorted({max(2, count * i // 10) for i in range(1, 10)})
        if count <= choices[-1]:
            raise EpsballError(f"k is {choices[-1]}, but the batch has only {count} images")
        state = {f"points.{i}": points for i, points in enumerate(lessons.reference.features)}
        fits = []
        for k in choices:
            table = _dimensions(state, lessons.contrast, k)
            weights = fit_regression(table, truth)
            fits.append((roc_auc_score(truth.cpu(), (table @ weights).cpu()), k, weights))
        _, k, weights = max(fits, key=lambda fit: fit[0])
        # Held as a length, which a GPU can read without waiting for the host.
        return state | {"weights": weights, "neighbours": weights.new_zeros(k)}

    def score(self, state: dict[str, Tensor], seen: Seen) -> Tensor:
        return _dimensions(state, seen, len(state["neighbours"])) @ state["weights"]


def _dimensions(state: dict[str, Tensor], seen: Seen, k: int) -> Tensor:
    layers = enumerate(seen.features)
    return torch.stack([dimension(f, state[f"points.{i}"], k) for i, f in layers], 1)


def dimension(points: Tensor, others: Tensor, k: int) -> Tensor:
    """The maximum-likelihood estimate at each point. Copies of the point itself are passed over."""
    squares = squared_distances(points, others)
    farthest = squares.detach().amax(1, keepdim=True) + 1e-30
    itself = squares <= 1e-12 * (farthest + points.detach().double().square().sum(1, keepdim=True))
    logs = squares.where(~itself, farthest).topk(k, largest=False).values.log() / 2
    # Equally distant neighbours would make it infinite.
    return 1 / (logs[:, -1:] - logs).mean(1).clamp_min(0.1 / points.shape[1])
