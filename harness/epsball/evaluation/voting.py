"""Runs whose classifier is the vote of a model over random draws of its input."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from epsball.evaluation.referee import RandomReferee, Referee
from epsball.goals import Goal
from epsball.methods import VotingCertifier
from epsball.target.subject import Subject
from epsball.threat.ball import Threat


class _Drawn(nn.Module):
    def __init__(self, model: nn.Module, draw: Callable[[Tensor], Tensor], dtype: torch.dtype):
        super().__init__()
        self.model, self.draw, self.dtype, self.training = model, draw, dtype, False

    def forward(self, x: Tensor) -> object:
        return self.model(self.draw(x).to(self.dtype))


def one_vote(subject: Subject, voter: VotingCertifier) -> Subject:
    """The random model that attacks search on. It shares the meter of `subject`."""
    module = _Drawn(subject.module, voter.draw, subject.dtype)
    dtype = torch.promote_types(subject.dtype, torch.float32)
    return replace(subject, module=module, dtype=dtype, random=True)


class VotingReferee(RandomReferee):
    """Chooses each candidate on single votes, then lets `predict` decide. Abstaining is wrong."""

    def __init__(
        self,
        subject: Subject,
        threat: Threat,
        x: Tensor,
        goal: Goal,
        predict: Callable[[Tensor], Tensor],
    ) -> None:
        self._predict = predict
        super().__init__(subject, threat, x, goal)

    def _begin(self) -> tuple[Tensor, Tensor]:
        return super()._begin()[0], self._predict(self.x) == self.goal.labels

    def settle(self) -> None:
        """Puts each example's chosen candidate to the vote."""
        distance = self.threat.distance(self.x, self.adversarial)
        moved = self.correct & (distance > 0)
        self.open = self.correct.clone()
        self.open[moved] = self._predict(self.adversarial[moved]) == self.goal.labels[moved]
        self.adversarial[self.open] = self.x[self.open]
        self.distance = distance.masked_fill(self.open, torch.inf).masked_fill(~self.correct, 0)

    def finish(self) -> tuple[Tensor, Tensor, Tensor]:
        return Referee.finish(self)
