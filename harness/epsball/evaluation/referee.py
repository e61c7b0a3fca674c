"""The referee, which alone decides whether an example is broken."""

from enum import IntEnum

import torch
from torch import Tensor

from epsball.errors import EpsballError
from epsball.goals import Goal
from epsball.rows import lowest_of_each
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

SEARCH_DRAWS = 12
"""Draws of a random model on which two candidates are compared."""
FRESH_DRAWS = 32
"""Draws of a random model on which the chosen candidate is scored."""


class Verdict(IntEnum):
    MISCLASSIFIED = 0
    BROKEN = 1
    CERTIFIED = 2
    OPEN = 3


class Foul(EpsballError):
    """A candidate that the threat does not allow. The shard names the plugin behind it."""


class Referee:
    """Holds one shard's verdicts. It scores candidates on the user's own model."""

    def __init__(self, subject: Subject, threat: Threat, x: Tensor, goal: Goal) -> None:
        self.subject, self.threat, self.x, self.goal = subject, threat, x, goal
        self.adversarial = x.clone()
        self.distance = torch.full((len(x),), torch.inf, dtype=torch.float64, device=x.device)
        self.history: list[tuple[int, int]] = []
        """The run's passes at each moment when examples were broken, and how many."""
        scores, self.correct = self._begin()
        self.logits = subject.reading.logits(scores)
        self.open = self.correct.clone()
        self.distance[~self.correct] = 0

    def submit(self, index: Tensor, candidates: object, minimum_norm: bool = False) -> Tensor:
        """Scores a candidate for each example in `index`, and says which were accepted."""
        x = self.x[index]
        admitted, inside = self._admit(x, candidates, minimum_norm)
        distance = self.threat.distance(x, admitted)
        # The clean input is already scored, and a break no closer than the known one adds nothing.
        worth = (inside & (distance > 0) & (distance < self.distance[index])).nonzero()[:, 0]
        accepted = torch.zeros_like(inside)
        if len(worth):
            before = self.open.sum()
            accepted[worth] = self._judge(index[worth], admitted[worth], distance[worth])
            if broken := int(before - self.open.sum()):
                self.history.append((self.subject.meter.passes, broken))
        return accepted

    def finish(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each example's verdict, and its chance of being correct when clean and under attack."""
        return _verdicts(self.correct, self.open), self.correct.double(), self.open.double()

    def _begin(self) -> tuple[Tensor, Tensor]:
        scores = self._scores(self.x)
        return scores, ~self.goal.met(scores)

    def _judge(self, index: Tensor, candidates: Tensor, distance: Tensor) -> Tensor:
        broken = self.goal[index].met(self._scores(candidates))
        kept = broken.nonzero()[:, 0]
        kept = kept[lowest_of_each(index[kept], distance[kept])]
        self.adversarial[index[kept]] = candidates[kept]
        self.distance[index[kept]] = distance[kept]
        self.open[index[kept]] = False
        return broken

    def _scores(self, x: Tensor) -> Tensor:
        scores = self.subject.scores(x)
        if not scores.isfinite().all():
            self.subject.findings.flag(
                "non-finite-outputs", "the model returned NaN or infinity, which counts as wrong"
            )
        return scores

    def _admit(self, x: Tensor, candidates: object, minimum_norm: bool) -> tuple[Tensor, Tensor]:
        """The candidates with rounding pulled in, and which of them are then allowed."""
        if not isinstance(candidates, Tensor) or not candidates.is_floating_point():
            kind = candidates.dtype if isinstance(candidates, Tensor) else type(candidates).__name__
            raise Foul(f"it gave {kind}, not a float tensor of candidates")
        if candidates.shape != x.shape:
            raise Foul(f"it gave shape {tuple(candidates.shape)} for images of {tuple(x.shape)}")
        proposed = candidates.detach().to(x.device)
        if not len(x):
            return x, torch.zeros(0, dtype=torch.bool, device=x.device)
        near = self.threat.nearly_allows(x, proposed)
        # A minimum-norm attack may go beyond eps, but not out of the box.
        fair = self.threat.nearly_allows(proposed, proposed) if minimum_norm else near
        if not fair.all():
            raise Foul(f"a candidate {self.threat.objection(x[~fair], proposed[~fair])}")
        admitted = self.threat.pull_in(x, proposed)
        return admitted, near & self.threat.allows(x, admitted)


class RandomReferee(Referee):
    """For a random model: chooses one candidate an example, then scores it on fresh draws."""

    def _begin(self) -> tuple[Tensor, Tensor]:
        scores, self._chance, hopeless = self._estimate(self.x, self.goal)
        return scores, ~hopeless

    def _judge(self, index: Tensor, candidates: Tensor, distance: Tensor) -> Tensor:
        _, chance, hopeless = self._estimate(candidates, self.goal[index])
        kept = lowest_of_each(index, chance)
        kept = kept[chance[kept] < self._chance[index[kept]]]
        self.adversarial[index[kept]] = candidates[kept]
        self._chance[index[kept]] = chance[kept]
        self.open[index[kept[hopeless[kept]]]] = False
        return hopeless & ~self.open[index]

    def finish(self) -> tuple[Tensor, Tensor, Tensor]:
        distance = self.threat.distance(self.x, self.adversarial)
        clean, moved = chance_correct(self.subject, self.x, self.goal), distance > 0
        attacked = clean.clone()
        attacked[moved] = chance_correct(self.subject, self.adversarial[moved], self.goal[moved])
        self.correct = clean > 0.5
        self.open = self.correct & (attacked > 0.5)
        self.distance = distance.masked_fill(self.open, torch.inf).masked_fill(~self.correct, 0)
        return _verdicts(self.correct, self.open), clean, attacked

    def _estimate(self, x: Tensor, goal: Goal) -> tuple[Tensor, Tensor, Tensor]:
        """Mean scores, the chance of being correct, and whether that is too small to lower."""
        scores = torch.stack([self._scores(x) for _ in range(SEARCH_DRAWS)])
        logits = self.subject.reading.logits(scores)
        margins = torch.stack([goal.margin(draw) for draw in logits]).double().clamp(-1e30, 1e30)
        # A normal fit ranks candidates that a dozen draws alone would tie.
        z = (margins.mean(0) / margins.std(0)).nan_to_num(0).clamp(-30, 30)
        seen = (margins > 0).double().mean(0)
        return scores.mean(0), (seen + torch.special.ndtr(z)) / 2, (seen == 0) & (z < -2.5)


def chance_correct(subject: Subject, x: Tensor, goal: Goal) -> Tensor:
    """The share of fresh draws on which each input is correct."""
    draws = torch.stack([~goal.met(subject.scores(x)) for _ in range(FRESH_DRAWS)])
    return draws.double().mean(0)


def _verdicts(correct: Tensor, robust: Tensor) -> Tensor:
    verdicts = torch.full_like(correct, Verdict.MISCLASSIFIED, dtype=torch.uint8)
    return verdicts.masked_fill_(correct, Verdict.BROKEN).masked_fill_(robust, Verdict.OPEN)
