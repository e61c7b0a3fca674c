"""The search for a curve. Each example is attacked only at the budget below its nearest break.

One that holds there is taken to hold at smaller budgets too, which is safe only where the gradient
is honest. So all the budgets share one run of the schedule.
"""

from functools import partial
from statistics import median_high

import torch
from torch import Tensor

from epsball import Ladder, Lens, Search, Shard
from epsball_plugins.suites.standard.climbing import OPENING_STEPS, Climber, climb
from epsball_plugins.suites.standard.diagnostics import spread_over
from epsball_plugins.suites.standard.pairs import Pairs, Recorder
from epsball_plugins.suites.standard.restarting import surprised
from epsball_plugins.suites.standard.schedule import Kind

WIDTHS = 0.9, 2.25
"""The least and the most that rounds are scaled by. Every example is near a break here."""
DOWNWARD = Kind("best", 0.3, 1.5)
DOWNWARD_STEPS = 3
INSIDE = 1 - 1e-4
"""Keeps rounding from putting a point just beyond the budget that it was cut to."""
TRIAL_SHARE, TRIAL_EXAMPLES, BEYOND_SHARE = 0.25, 12, 0.2
KEPT_POINTS = 3
"""How many of an example's best points, each for another class, follow it to a smaller budget."""


class Descender(Climber):
    """After each part of the search, follows its breaks down the ladder."""

    ranks_matter = False

    def __init__(self, ladder: Ladder, search: Search, repair: Lens | None) -> None:
        super().__init__(search, repair)
        self._ladder, self._kept = ladder, 0

    def open_up(self, steps: int = OPENING_STEPS) -> None:
        super().open_up(steps)
        for examples in self._grouped((~self.search.unbroken).nonzero()[:, 0]):
            self._shrink(self.search[examples])
        self._descend()

    def survey(self) -> None:
        super().survey()
        self._kept = min(KEPT_POINTS, self.search.goal.ways(self.search.model.classes))
        self._descend()

    def attack(self, kind: Kind, steps: int, examples: Tensor, targets: Tensor) -> tuple[int, int]:
        paid = super().attack(kind, steps, examples, targets)
        self._descend()
        return paid

    def width(self) -> float:
        """In step with what one run at the middle budget would spend on its survivors."""
        standing = self.search.remaining()
        middle = torch.as_tensor(standing.threat.radius >= median_high(self._ladder.budgets))
        return max(WIDTHS[0], WIDTHS[1] * min(1, 1.15 * int(middle.sum()) / max(1, len(standing))))

    def thin_out(self, shard: Shard, effort: float) -> None:
        super().thin_out(shard, effort)
        self._descend()

    def _shrink(self, part: Search) -> None:
        """Bisects for the smallest budget at which each break, cut down to it, still holds."""
        budgets, far = part.x.new_tensor(self._ladder.budgets), part.best
        budgets = budgets * INSIDE if part.threat.norm.order else budgets
        low = torch.zeros_like(part.y)
        high, watch = low + len(budgets) - 1, part.watch()
        nearest, logits = far.clone(), part.logits.clone()
        while len(rows := (low < high).nonzero()[:, 0]):
            middle = (low[rows] + high[rows]) // 2
            trial = part.threat.norm.confine(part.x[rows], far[rows], budgets[middle])
            with torch.no_grad():
                seen = self._sharp(trial).to(logits.dtype)
            met = part.goal[rows].met(seen)
            nearest[rows[met]], logits[rows[met]] = trial[met], seen[met]
            high[rows[met]], low[rows[~met]] = middle[met], middle[~met] + 1
        watch.see(nearest, logits)
        watch.flush()

    def _descend(self) -> None:
        while len(lowered := self._ladder.lower(self.search)):
            for examples in self._grouped(lowered):
                self._move_points(examples)
                part = self.search[examples]
                start, recorder = part.region.project_(part.best), Recorder(part)
                loss = self._any_break(examples)
                self._climb(part, loss, start, DOWNWARD, DOWNWARD_STEPS, recorder)
                self.pairs.learn(examples[recorder.rows], recorder.point, recorder.logits)

    def _move_points(self, examples: Tensor) -> None:
        targets = self.pairs.lowest[examples].topk(self._kept, largest=False).indices.flatten()
        rows = examples.repeat_interleave(self._kept)
        points = self.pairs.point(rows, targets)
        self.pairs.forget(examples)
        if len(rows):
            points = self.search[rows].region.project_(points)
            with torch.no_grad():
                self.pairs.learn(rows, points, self._sharp(points))


def descend(ladder: Ladder, effort: float) -> Pairs:
    ladder.stand(ladder.budgets[-1])
    search = ladder.shard.search("descent")
    return climb(ladder.shard, search, None, effort, partial(Descender, ladder))


def doubtful_budget(ladder: Ladder, search: Search) -> float | None:
    """A budget at which to check the descent with a whole run, if there is cause to.

    It is the one that about a quarter of `search` survive. There is cause if triage misjudges
    examples there, or if the middle budget is beyond what the model can take.
    """
    survivors = {}
    for eps in ladder.budgets:
        ladder.stand(eps)
        survivors[eps] = ladder.shard.open
    if not (held := [eps for eps in ladder.budgets if survivors[eps] >= TRIAL_EXAMPLES // 2]):
        return None
    eps = min(held, key=lambda eps: abs(survivors[eps] - TRIAL_SHARE * len(search)))
    if survivors[median_high(ladder.budgets)] < BEYOND_SHARE * len(search):
        return eps
    ladder.stand(eps)
    climber = Climber(spread_over(search.remaining(), min(survivors[eps], TRIAL_EXAMPLES)))
    climber.open_up()
    climber.survey()
    return eps if surprised(climber) else None
