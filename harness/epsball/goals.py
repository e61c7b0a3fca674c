"""What counts as a break, and the losses that lead to one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Goal(ABC):
    """What an attack wants of each example's output. Indexing selects examples."""

    name: ClassVar[str]
    """What an attack lists in its `goals`."""
    labels: Tensor

    def __getitem__(self, rows: Tensor | slice) -> Self:
        fields = vars(self).items()
        return type(self)(**{k: v[rows] if isinstance(v, Tensor) else v for k, v in fields})

    @property
    def applies(self) -> Tensor:
        """Which examples there is a break for."""
        return torch.ones_like(self.labels, dtype=torch.bool)

    def aimed(self, scores: Tensor) -> "Goal":
        """The goal once the clean scores are known."""
        return self

    @abstractmethod
    def margin(self, logits: Tensor) -> Tensor:
        """How far each output is from a break, in logits. Less than zero is a break."""

    @abstractmethod
    def loss(self, logits: Tensor) -> Tensor:
        """A smooth loss for each example, which rises towards a break."""

    @abstractmethod
    def margins(self, logits: Tensor) -> Tensor:
        """How far each class is from giving a break; inf for a class that would give none."""

    @abstractmethod
    def lead(self, logits: Tensor, classes: Tensor) -> Tensor:
        """How far one class a row lies above what it has to beat: minus its entry of `margins`."""

    @abstractmethod
    def ways(self, classes: int) -> int:
        """How many of a model's `classes` would give a break."""

    def met(self, logits: Tensor) -> Tensor:
        return self.margin(logits) <= 0

    def correct(self, logits: Tensor) -> Tensor:
        """Whether each output is right, whatever the attack wants of it."""
        return self.clean_margin(logits) > 0

    def clean_margin(self, logits: Tensor) -> Tensor:
        """Above zero where an output is finite with the true class strictly highest."""
        return _winning_by(logits, self.labels)


class Untargeted(Goal):
    """Any output is a break unless it is finite with the true class strictly highest."""

    name = "untargeted"

    def margin(self, logits: Tensor) -> Tensor:
        return _winning_by(logits, self.labels)

    def loss(self, logits: Tensor) -> Tensor:
        """The log-odds of a wrong class.

        Cross-entropy is the softplus of this, so the two rank points alike and their gradients
        point the same way. This one does not underflow on a confident model.
        """
        true, others = _split(logits, self.labels)
        return others.logsumexp(1) - true

    def margins(self, logits: Tensor) -> Tensor:
        labels = self.labels[:, None]
        return (logits.gather(1, labels) - logits).scatter(1, labels, torch.inf)

    def lead(self, logits: Tensor, classes: Tensor) -> Tensor:
        return (logits.gather(1, classes[:, None]) - logits.gather(1, self.labels[:, None]))[:, 0]

    def ways(self, classes: int) -> int:
        return classes - 1


@dataclass(frozen=True)
class Targeted(Goal):
    """An output is a break only if it is finite with the target strictly highest."""

    name = "targeted"
    targets: Tensor

    @property
    def applies(self) -> Tensor:
        return self.targets != self.labels

    def margin(self, logits: Tensor) -> Tensor:
        return -_winning_by(logits, self.targets)

    def loss(self, logits: Tensor) -> Tensor:
        """The log-odds of the target."""
        target, others = _split(logits, self.targets)
        return target - others.logsumexp(1)

    def margins(self, logits: Tensor) -> Tensor:
        table = torch.full_like(logits, torch.inf)
        return table.scatter_(1, self.targets[:, None], self.margin(logits)[:, None])

    def lead(self, logits: Tensor, classes: Tensor) -> Tensor:
        own, others = _split(logits, classes)
        return own - others.amax(1)

    def ways(self, classes: int) -> int:
        return 1

    def met(self, logits: Tensor) -> Tensor:
        return self.margin(logits) < 0


class LeastLikely(Targeted):
    """Its targets are the classes with the lowest clean scores."""

    def aimed(self, scores: Tensor) -> Goal:
        others = scores.nan_to_num(0).scatter(1, self.labels[:, None], torch.inf)
        return Targeted(self.labels, others.argmin(1))


GOALS = (Untargeted.name, Targeted.name)


def _split(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    column = classes.unsqueeze(1)
    return logits.gather(1, column).view(-1), logits.scatter(1, column, -torch.inf)


def _winning_by(logits: Tensor, classes: Tensor) -> Tensor:
    """How far each class lies above all others; hugely negative if a logit is not finite."""
    own, others = _split(logits, classes)
    # A logit less itself is NaN exactly when that logit is not finite.
    plain = logits.detach() if logits.requires_grad else logits
    return (own - others.amax(1)).add_((plain - plain).sum(1)).nan_to_num(nan=-torch.inf)
