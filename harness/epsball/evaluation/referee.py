"""The referee, which alone decides whether an example is broken."""

from collections.abc import Callable
from enum import IntEnum

import torch
from torch import Tensor

from epsball.defending.guard import Undetected
from epsball.errors import EpsballError
from epsball.goals import Goal
from epsball.rows import lowest_of_each
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

SEARCH_DRAWS = 12
"""Draws of a random model on which two candidates are compared."""
FRESH_DRAWS = 32
"""Draws of a random model on which the chosen candidate is scored."""
NON_FINITE = "non-finite-outputs", "the model returned NaN or infinity, which counts as wrong"


class Verdict(IntEnum):
    MISCLASSIFIED = 0
    BROKEN = 1
    CERTIFIED = 2
    OPEN = 3


class Foul(EpsballError):
    """A candidate that the threat does not allow. The shard names the plugin behind it."""


class Referee:
    """Holds one shard's verdicts. It scores candidates on the user's own model."""

    closes = True
    """Whether a break ends the search for its example."""

    def __init__(self, subject: Subject, threat: Threat, x: Tensor, goal: Goal) -> None:
        self.subject, self.threat, self.x, self.goal = subject, threat, x, goal
        self.adversarial = x.clone()
        self.distance = torch.full((len(x),), torch.inf, dtype=torch.float64, device=x.device)
        self.history: list[tuple[int, int]] = []
        """The run's passes at each moment when examples were broken, and how many."""
        self.heard = 0
        """How often an attack has submitted, watched its iterates, or said why it could not."""
        self.queries = torch.zeros_like(goal.labels)
        """What black-box attacks have spent on each example."""
        self.queries_to_break = self.queries.clone()
        scores, self.correct = self._begin()
        self.logits = subject.reading.logits(scores)
        self.open = self.correct & self.goal.applies
        self.distance[~self.correct] = 0

    def submit(self, index: Tensor, candidates: object, minimum_norm: bool = False) -> Tensor:
        """Scores a candidate for each example in `index`, and says which were accepted."""
        self.heard += 1
        x, threat = self.x[index], self.threat.of(index)
        admitted, inside = _admit(threat, x, candidates, minimum_norm)
        distance = threat.distance(x, admitted)
        # The clean input is already scored, and a break no closer than the known one adds nothing.
        worth = (inside & (distance > 0) & (distance < self.distance[index])).nonzero()[:, 0]
        accepted = torch.zeros_like(inside)
        if len(worth):
            before = self.open.sum()
            self.queries_to_break = self.queries.where(self.open, self.queries_to_break)
            accepted[worth] = self._judge(index[worth], admitted[worth], distance[worth])
            if broken := int(before - self.open.sum()):
                self.history.append((self.subject.meter.passes, broken))
        return accepted

    def aim(self, threat: Threat) -> None:
        """Changes the budget. The examples with no break inside the new one are open."""
        self.threat = threat
        self.open = self.goal.applies & (self.distance > threat.radius)

    def finish(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each example's verdict, and its chances of being correct when clean and of holding."""
        return self._verdicts(), self.correct.double(), self.open.double()

    def _begin(self) -> tuple[Tensor, Tensor]:
        scores = self._scores(self.x)
        self.goal = self.goal.aimed(scores)
        return scores, self.goal.correct(scores)

    def _verdicts(self) -> Tensor:
        verdicts = torch.full_like(self.correct, Verdict.OPEN, dtype=torch.uint8)
        verdicts.masked_fill_(self.goal.applies & ~self.open, Verdict.BROKEN)
        return verdicts.masked_fill_(~self.correct, Verdict.MISCLASSIFIED)

    def _judge(self, index: Tensor, candidates: Tensor, distance: Tensor) -> Tensor:
        broken = self.goal[index].met(self._scores(candidates))
        kept = broken.nonzero()[:, 0]
        kept = kept[lowest_of_each(index[kept], distance[kept])]
        self.adversarial[index[kept]] = candidates[kept]
        self.distance[index[kept]] = distance[kept]
        self.open[index[kept]] = False
        return broken

    def _scores(self, x: Tensor) -> Tensor:
        scores = _counted_scores(self.subject, x)
        if not scores.isfinite().all():
            self.subject.findings.flag(*NON_FINITE)
        return scores


class RandomReferee(Referee):
    """For a random model: chooses one candidate an example, then scores it on fresh draws."""

    def _begin(self) -> tuple[Tensor, Tensor]:
        draws = self._draws(self.x)
        self.goal = self.goal.aimed(draws.mean(0))
        self._chance = self._estimate(draws, self.goal.margin)[0]
        return draws.mean(0), ~self._estimate(draws, self.goal.clean_margin)[1]

    def _judge(self, index: Tensor, candidates: Tensor, distance: Tensor) -> Tensor:
        chance, hopeless = self._estimate(self._draws(candidates), self.goal[index].margin)
        kept = lowest_of_each(index, chance)
        kept = kept[chance[kept] < self._chance[index[kept]]]
        self.adversarial[index[kept]] = candidates[kept]
        self._chance[index[kept]] = chance[kept]
        self.open[index[kept[hopeless[kept]]]] = False
        return hopeless & ~self.open[index]

    def finish(self) -> tuple[Tensor, Tensor, Tensor]:
        distance = self.threat.distance(self.x, self.adversarial)
        goal, moved = self.goal, distance > 0
        draws = fresh_draws(self.subject, self.x)
        clean, held = share_of(draws, goal.correct), 1 - share_of(draws, goal.met)
        held[moved] = chance_unbroken(self.subject, self.adversarial[moved], goal[moved])
        self.correct = clean > 0.5
        self.open = self.correct & goal.applies & (held > 0.5)
        verdicts = self._verdicts()
        distance.masked_fill_(verdicts == Verdict.OPEN, torch.inf)
        self.distance = distance.masked_fill_(~self.correct, 0)
        return verdicts, clean, standing(goal, clean, held)

    def _draws(self, x: Tensor) -> Tensor:
        return torch.stack([self._scores(x) for _ in range(SEARCH_DRAWS)])

    def _estimate(self, draws: Tensor, margin: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The chance that `margin` is positive, and whether that is too small to lower."""
        logits = self.subject.reading.logits(draws)
        margins = torch.stack([margin(draw) for draw in logits]).double().clamp(-1e30, 1e30)
        # A normal fit ranks candidates that a dozen draws alone would tie.
        z = (margins.mean(0) / margins.std(0)).nan_to_num(0).clamp(-30, 30)
        seen = (margins > 0).double().mean(0)
        return (seen + torch.special.ndtr(z)) / 2, (seen == 0) & (z < -2.5)


class Rehearsal(Referee):
    """For a surrogate: keeps each example's strongest candidate, and never ends its search."""

    closes = False

    def _begin(self) -> tuple[Tensor, Tensor]:
        scores = self._scores(self.x)
        self._lowest = torch.full_like(scores[:, 0], torch.inf)
        return scores, torch.ones_like(self._lowest, dtype=torch.bool)

    def _judge(self, index: Tensor, candidates: Tensor, distance: Tensor) -> Tensor:
        margin = self.goal[index].margin(self.subject.reading.logits(self._scores(candidates)))
        kept = lowest_of_each(index, margin)
        kept = kept[margin[kept] < self._lowest[index[kept]]]
        self.adversarial[index[kept]], self._lowest[index[kept]] = candidates[kept], margin[kept]
        return margin <= 0


def fresh_draws(subject: Subject, x: Tensor) -> list[Tensor]:
    return [_counted_scores(subject, x) for _ in range(FRESH_DRAWS if subject.random else 1)]


def share_of(draws: list[Tensor], test: Callable[[Tensor], Tensor]) -> Tensor:
    """For each input, the share of its draws that pass `test`."""
    return torch.stack([test(draw) for draw in draws]).double().mean(0)


def chance_unbroken(subject: Subject, x: Tensor, goal: Goal) -> Tensor:
    return 1 - share_of(fresh_draws(subject, x), goal.met)


def standing(goal: Goal, clean: Tensor, unbroken: Tensor) -> Tensor:
    """Each example's chance of being robust. Being rejected is no break, but nor is it right."""
    return torch.minimum(clean, unbroken) if isinstance(goal, Undetected) else unbroken


def _counted_scores(subject: Subject, x: Tensor) -> Tensor:
    before, scores = subject.meter.forward, subject.scores(x)
    subject.meter.refereed += subject.meter.forward - before
    return scores


def _admit(
    threat: Threat, x: Tensor, candidates: object, minimum_norm: bool
) -> tuple[Tensor, Tensor]:
    """The candidates with rounding pulled in, and which of them are then allowed."""
    if not isinstance(candidates, Tensor) or not candidates.is_floating_point():
        kind = candidates.dtype if isinstance(candidates, Tensor) else type(candidates).__name__
        raise Foul(f"it gave {kind}, not a float tensor of candidates")
    if candidates.shape != x.shape:
        raise Foul(f"it gave shape {tuple(candidates.shape)} for images of {tuple(x.shape)}")
    proposed = candidates.detach().to(x.device)
    if not len(x):
        return x, torch.zeros(0, dtype=torch.bool, device=x.device)
    near = threat.nearly_allows(x, proposed)
    # A minimum-norm attack may go beyond eps, but not out of the box.
    fair = threat.nearly_in_box(proposed) if minimum_norm else near
    if not fair.all():
        raise Foul(f"a candidate {threat.objection(x[~fair], proposed[~fair])}")
    admitted = threat.pull_in(x, proposed)
    return admitted, near & threat.allows(x, admitted)
