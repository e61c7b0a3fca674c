"""Losses that pull the prediction under attack towards the clean one."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import nll_loss

from epsball import Batch, NonNegative
from epsball_plugins.defenses.steps import UsesPGD

NUDGE = 0.001
"""The deviation of the attack's start. At the image itself the divergence has no gradient."""


def _nudged(batch: Batch) -> Tensor:
    return batch.x + batch.x.new_empty(batch.x.shape).normal_(std=NUDGE, generator=batch.generator)


def _log_probabilities(batch: Batch, x: Tensor) -> Tensor:
    logits: Tensor = batch.model(x)
    return logits.float().log_softmax(1)


def _divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """KL(clean || attacked) for each row of two tensors of log-probabilities."""
    return (clean.exp() * (clean - attacked)).sum(1)


@dataclass(frozen=True)
class TRADES(UsesPGD):
    """Clean cross-entropy, plus `beta` times the worst nearby KL divergence (Zhang et al. 2019)."""

    beta: NonNegative = 6

    def loss(self, batch: Batch) -> Tensor:
        fixed = batch.predict(batch.x).log_softmax(1)
        adversarial = batch.attack(
            self.rule(batch),
            self.steps,
            start=_nudged(batch),
            loss=lambda logits, rows: _divergence(fixed, logits.log_softmax(1)),
        )
        clean, attacked = (_log_probabilities(batch, x) for x in (batch.x, adversarial))
        return nll_loss(clean, batch.y) + self.beta * _divergence(clean, attacked).mean()


@dataclass(frozen=True)
class MART(UsesPGD):
    """A margin-aware loss, whose KL term weighs most on misclassified images (Wang et al. 2020)."""

    beta: NonNegative = 5

    def loss(self, batch: Batch) -> Tensor:
        adversarial = batch.attack(self.rule(batch), self.steps, start=_nudged(batch))
        clean, attacked = (_log_probabilities(batch, x) for x in (batch.x, adversarial))
        labels = batch.y[:, None]
        rival = attacked.exp().scatter(1, labels, 0).amax(1)
        doubt = 1 - clean.gather(1, labels).squeeze(1).exp()
        penalty = self.beta * doubt * _divergence(clean, attacked) - (1.0001 - rival).log()
        return nll_loss(attacked, batch.y) + penalty.mean()
