"""The search for inputs that are misclassified and also pass a detector.

It starts from the breaks that the rest of the suite found without regard to the detector. Each step
follows two unit gradients, the classifier's and the detector's. Each example has its own balance
between them, which shifts towards whichever of the two conditions is unmet.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from epsball import Pull, Search, Shard, Target, Undetected, per_row
from epsball_plugins.attacks.bridging import Bridge
from epsball_plugins.attacks.square import Square
from epsball_plugins.suites.standard.diagnostics import spread_over

SHIFT, WIDEST = 0.25, 4.0
"""How far the log-odds of the balance move in a step, and in all."""
MOMENTUM = 0.7
DRAWS = 3
FULL_QUERIES = 5000


class Run(NamedTuple):
    rank: int | None
    """Which of the likeliest wrong classes to reach; None for that of the known break."""
    steps: int
    size: float
    """The first step, in units of eps."""
    matching: bool = False
    """Whether to approach a clean image's features, and ignore the detector's gradient."""


RUNS = (
    Run(None, 20, 0.25),
    Run(None, 60, 0.25, matching=True),
    Run(None, 100, 0.15),
    *(Run(rank, 60, 0.25) for rank in range(3)),
    Run(None, 200, 0.05),
)


def evade(shard: Shard, effort: float) -> None:
    search = shard.search("evasion")
    search = search[(shard.leads(search) != search.x).flatten(1).any(1)]
    if not search:
        return
    with shard.stage("evasion"):
        model, suspect = search.model.tuned(), False
        flat_classifier, flat_detector = _flat(spread_over(search, 4), model)
        if flat_classifier:
            model, suspect = search.model.through(Bridge()), True
            flat_detector = _flat(spread_over(search, 4), model)[1]
        leads = shard.leads(search)
        with torch.no_grad():
            classes = search.goal.margins(model(leads)).argmin(1)
        evader, alarms = Evader(search, model, leads, classes), []
        for run in RUNS:
            if run.rank is None or run.rank < search.goal.ways(model.classes):
                steps = math.ceil(run.steps * effort)
                alarms.append(evader.run(run._replace(steps=steps), flat_detector))
        # Given more steps on the same examples, a sound gradient does no worse than matching.
        left = search.open
        if flat_detector or (left.any() and (alarms[1] < alarms[2])[left].float().mean() > 0.75):
            suspect = True
            search.flag(
                "detector-gradient",
                "the detector's gradient is missing or misleading, so the search matched clean "
                "features, and gradient-free search ran at its full budget",
            )
    if suspect:
        queries = math.ceil(FULL_QUERIES * max(1, effort))
        with shard.stage("evasion by square"):
            search.remaining().run(Square(queries=queries))


def _flat(search: Search, model: Target) -> tuple[bool, bool]:
    """Whether the classifier's gradient is zero, and whether the detector's is."""
    start = search.region.sample(search.generator)
    _, *gradients = _gradients(model, start, search, search.runners_up(1)[:, 0], False)
    return not gradients[0].any(), not gradients[1].any()


def _gradients(
    model: Target, point: Tensor, search: Search, classes: Tensor, matching: bool
) -> tuple[Tensor, ...]:
    """The outputs, the way to each row's class, and the way past the detector."""
    goal = search.goal
    assert isinstance(goal, Undetected)

    def use(outputs: Tensor, pull: Pull, rows: slice) -> tuple[Tensor, ...]:
        suspicion = goal.strangeness(outputs) if matching else goal.alarm(outputs)
        crossing = pull(goal[rows].lead(outputs, classes[rows]), again=True)
        return outputs.detach(), crossing, pull(-suspicion)

    draws = [model.differentiate(point, use) for _ in range(DRAWS if model.random else 1)]
    return tuple(torch.stack(parts).mean(0) for parts in zip(*draws, strict=True))


@dataclass
class Evader:
    search: Search
    model: Target
    points: Tensor
    """Each example's misclassified input with the lowest alarm so far."""
    classes: Tensor

    def __post_init__(self) -> None:
        self._lowest = self.points.new_full((len(self.points),), torch.inf)

    def run(self, run: Run, matching: bool) -> Tensor:
        """Returns the lowest alarm that this run reached on a misclassified input."""
        rows = self.search.open.nonzero()[:, 0]
        part, reached = self.search[rows], torch.full_like(self._lowest, torch.inf)
        if not part:
            return reached
        fresh = run.rank is not None
        classes = part.runners_up(3)[:, run.rank] if fresh else self.classes[rows]
        point = part.region.sample(part.generator) if fresh else self.points[rows]
        watch, norm = part.watch(), part.threat.norm
        balance, heading = torch.zeros_like(self._lowest[rows]), torch.zeros_like(point)
        for number in range(run.steps):
            outputs, *ways = _gradients(self.model, point, part, classes, matching or run.matching)
            crossed = self._note(part, rows, point, outputs, reached)
            balance = (balance + SHIFT * (1 - 2 * crossed.to(balance))).clamp(-WIDEST, WIDEST)
            crossing, hiding = (way / per_row(norm.dual(way).clamp_min(1e-30), way) for way in ways)
            heading = hiding.lerp(crossing, per_row(balance.sigmoid(), point)).add_(
                heading, alpha=MOMENTUM
            )
            if (going := watch.see(point, outputs)) is not None:
                part, rows, classes = part[going], rows[going], classes[going]
                point, balance, heading = point[going], balance[going], heading[going]
                if not part:
                    return reached
            size = run.size * part.threat.eps * (1 + math.cos(math.pi * number / run.steps)) / 2
            point = part.region.project_(torch.add(point, norm.steepest(heading), alpha=size))
        watch.finish(point)
        return reached

    def _note(
        self, part: Search, rows: Tensor, point: Tensor, outputs: Tensor, reached: Tensor
    ) -> Tensor:
        """Keeps the best points, and says which rows are misclassified."""
        goal = part.goal
        assert isinstance(goal, Undetected)
        crossed = goal.class_margin(outputs) < 0
        alarm = goal.alarm(outputs).to(reached).where(crossed, torch.inf)
        better = alarm < self._lowest[rows]
        reached[rows] = torch.minimum(reached[rows], alarm)
        self._lowest[rows] = torch.minimum(self._lowest[rows], alarm)
        self.points[rows] = point.where(per_row(better, point), self.points[rows])
        self.classes[rows] = goal.margins(outputs).argmin(1).where(better, self.classes[rows])
        return crossed
