"""Training with no adversary."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from epsball import Batch, Positive, TrainingDefense


@dataclass(frozen=True)
class Standard(TrainingDefense):
    """Cross-entropy on clean images."""

    select = "clean"

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(batch.model(batch.x), batch.y)


@dataclass(frozen=True)
class GaussianNoise(TrainingDefense):
    """Adds fresh, unclipped Gaussian noise, for randomized smoothing (Cohen et al. 2019)."""

    select = "last"
    sigma: Positive = 0.25

    def loss(self, batch: Batch) -> Tensor:
        sigma = batch.ramp * self.sigma
        noise = batch.x.new_empty(batch.x.shape).normal_(std=sigma, generator=batch.generator)
        return cross_entropy(batch.model(batch.x + noise), batch.y)
