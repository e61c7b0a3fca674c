"""What counts as a break, and the losses that lead to one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Goal(ABC):
    """What an attack wants of each example's output. Indexing selects examples."""

    labels: Tensor

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, labels=self.labels[rows])

    @abstractmethod
    def margin(self, logits: Tensor) -> Tensor:
        """How far each output is from a break, in logits. Zero or less is a break."""

    @abstractmethod
    def loss(self, logits: Tensor) -> Tensor:
        """A smooth loss for each example, which rises towards a break."""

    def met(self, logits: Tensor) -> Tensor:
        return self.margin(logits) <= 0


class Untargeted(Goal):
    """Any output is a break unless it is finite with the true class strictly highest."""

    def margin(self, logits: Tensor) -> Tensor:
        true, others = self._split(logits)
        # Zero times a logit is NaN exactly when that logit is not finite.
        margin = true - others.amax(1) + (logits.detach() * 0).sum(1)
        return margin.nan_to_num(nan=-torch.inf)

    def loss(self, logits: Tensor) -> Tensor:
        """The log-odds of a wrong class.

        Cross-entropy is the softplus of this, so the two rank points alike and their gradients
        point the same way. This one does not underflow on a confident model.
        """
        true, others = self._split(logits)
        return others.logsumexp(1) - true

    def _split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        labels = self.labels[:, None]
        return logits.gather(1, labels).squeeze(1), logits.scatter(1, labels, -torch.inf)
