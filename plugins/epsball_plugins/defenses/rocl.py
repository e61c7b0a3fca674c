"""Robust contrastive learning."""

from dataclasses import dataclass

from torch import Tensor, nn

from epsball import Batch, Count, NonNegative
from epsball_plugins.defenses.contrastive import Contrastive, nt_xent


@dataclass(frozen=True)
class RoCL(Contrastive):
    """Makes two views of an image agree with an attack on the first, unlabelled (Kim et al. 2020).

    `weight` is that of a second loss, between the attacked view and the other one alone.
    """

    steps: Count = 7
    weight: NonNegative = 1 / 256

    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> nn.Module:
        return self.projector(self.features(model, x[:1]))

    def loss(self, batch: Batch) -> Tensor:
        embed = nn.Sequential(batch.model, batch.kept[type(self).__name__])
        with self.headless(batch.model):
            first, second = embed(batch.x), embed(batch.view())
            adversarial = batch.attack(
                self.rule(batch),
                self.steps,
                model=embed,
                loss=lambda z, rows: nt_xent(z, second.detach(), temperature=self.temperature),
            )
            attacked = embed(adversarial)
        together = nt_xent(first, second, attacked, temperature=self.temperature)
        pair = nt_xent(attacked, second, temperature=self.temperature)
        return (together + self.weight * pair).mean()
