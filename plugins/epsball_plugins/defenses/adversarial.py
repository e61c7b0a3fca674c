"""Adversarial training: cross-entropy on fresh adversarial examples."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from epsball import Batch, Positive, Share, Steepest, TrainingDefense
from epsball_plugins.defenses.steps import UsesPGD


@dataclass(frozen=True)
class FGSMTraining(TrainingDefense):
    """Trains on clean images and on one step of eps from them (Goodfellow et al. 2015)."""

    clean_share: Share = 0.5

    def loss(self, batch: Batch) -> Tensor:
        adversarial = batch.attack(Steepest(batch.threat.eps), 1, start=batch.x)
        loss = cross_entropy(batch.model(adversarial), batch.y)
        if not self.clean_share:
            return loss
        return loss.lerp(cross_entropy(batch.model(batch.x), batch.y), self.clean_share)


@dataclass(frozen=True)
class PGDTraining(UsesPGD):
    """Trains on PGD examples from a random start (Madry et al. 2018)."""

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(batch.model(batch.attack(self.rule(batch), self.steps)), batch.y)


@dataclass(frozen=True)
class FastTraining(TrainingDefense):
    """Trains on one step from a random start (Wong et al. 2020).

    `step_size` is in pixel units at the full training eps, and defaults to 1.25 eps.
    """

    step_size: Positive | None = None

    def loss(self, batch: Batch) -> Tensor:
        size = batch.ramp * self.step_size if self.step_size else 1.25 * batch.threat.eps
        return cross_entropy(batch.model(batch.attack(Steepest(size), 1)), batch.y)
