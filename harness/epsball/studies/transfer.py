"""Shows each model's breaks to every other model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import seeds
from epsball.ascent import Steepest
from epsball.errors import EpsballError
from epsball.evaluation.aiming import recorded_goal
from epsball.evaluation.progress import Progress
from epsball.evaluation.referee import Rehearsal, chance_unbroken
from epsball.evaluation.search import Search
from epsball.evaluation.shard import blamed_on
from epsball.evaluation.stored import Reopened, reopened
from epsball.goals import Goal
from epsball.studies.contender import Contender
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.threat.ball import Threat
from epsball.threat.props import Prop

REACH = 2.5
"""The length of the path that deepens a break, in units of eps."""


class Unavailable(EpsballError):
    """A model of a finished run cannot be shown new inputs."""


@dataclass(frozen=True)
class Transfer:
    """Rows are sources and columns are targets."""

    steps: int
    tried: Tensor
    """How many examples the source's attacks broke, of those that the target gets right."""
    fooled: Tensor
    """How many of them fool the target too. For a random target it is a sum of chances."""
    broken: Tensor
    """For each target that is not random, which examples some other model's input breaks."""

    def rates(self) -> list[list[float | None]]:
        rows = zip(self.fooled.tolist(), self.tried.tolist(), strict=True)
        return [[hits / n if n else None for hits, n in zip(*row, strict=True)] for row in rows]


def transfer(
    contenders: Sequence[Contender], steps: int, report: Callable[[Progress], None] | None
) -> Transfer:
    count, threat = len(contenders), contenders[0].first.threat
    steps = 0 if isinstance(threat, Prop) else steps
    tried, fooled = torch.zeros(2, count, count, dtype=torch.float64, device="cpu")
    broken = torch.stack([torch.zeros_like(contender.robust) for contender in contenders])
    total, done = sum(int(contender.breaks.any(0).sum()) for contender in contenders), 0
    with ExitStack() as stack:
        models = [_open(stack, contender) for contender in contenders]
        for row, source in enumerate(contenders):
            for index, inputs, goal in _breaks(source, models[row], threat, steps):
                for column, (target, model) in enumerate(zip(contenders, models, strict=True)):
                    counted = target.correct[index]
                    own = recorded_goal(target.record, goal.labels, {})
                    with blamed_on(target.name):
                        held = [chance_unbroken(model.subject, form, own) for form in inputs]
                    chance = 1 - torch.stack(held).amin(0).cpu()
                    tried[row, column] += counted.sum()
                    fooled[row, column] += chance[counted].sum()
                    if row != column and not model.subject.random:
                        broken[column, index[counted & (chance == 1)]] = True
                done += len(index)
                if report:
                    report(Progress(done / total, None, f"transfer from {source.name}"))
    for contender, row_broken in zip(contenders, broken, strict=True):
        if any((run.certified.cpu() & row_broken).any() for run in contender.runs.values()):
            raise EpsballError(f"Another model's break refutes a certificate of {contender.name}.")
    return Transfer(steps, tried, fooled, broken)


def _open(stack: ExitStack, contender: Contender) -> Reopened:
    if vote := contender.record.model.vote:
        raise Unavailable(f"{contender.name} is a vote of '{vote}'.")
    try:
        return stack.enter_context(reopened(contender.first, **contender.reopening))
    except EpsballError as error:
        raise Unavailable(f"{contender.name} could not be loaded. {error}") from error


def _breaks(
    source: Contender, model: Reopened, threat: Threat, steps: int
) -> Iterator[tuple[Tensor, list[Tensor], Goal]]:
    """Batches of the source's breaks, from the first run that has each: as found, and deepened."""
    left, size = source.breaks.any(0), model.setting.shard_size
    for (name, run), own in zip(source.runs.items(), source.breaks, strict=True):
        rows, left = (own & left).nonzero()[:, 0], left & ~own
        for index in rows.split(size) if len(rows) else ():
            x, goal = model.take(index)
            inputs = run.adversarial_of(index).to(x)
            # A prop's poses are for `verify` to check. This holds any run to its budget.
            if not Threat.allows(threat, x, inputs).all():
                raise EpsballError(f"The run of {name} on {source.name} is outside its threat.")
            forms = [inputs]
            if steps and not model.subject.reading.labels:
                with blamed_on(source.name):
                    forms.append(_deepened(model, threat, x, inputs, goal, steps))
            yield index, forms, goal


def _deepened(
    model: Reopened, threat: Threat, x: Tensor, breaks: Tensor, goal: Goal, steps: int
) -> Tensor:
    """An attack may stop just past the boundary, where a break seldom transfers."""
    subject, rows = model.subject, torch.arange(len(x), device=x.device)
    referee = Rehearsal(subject, threat, x, goal)
    target = Target(subject, Engines(subject, x[:2].clone())).tuned()
    search = Search(
        target, seeds.generator(x.device, model.setting.seed, "transfer"), referee, rows
    )
    search.submit(breaks)
    rule = Steepest(REACH * threat.eps / steps)
    search.ascend(lambda logits, kept: goal[kept].loss(logits), breaks, rule, steps)
    return referee.adversarial
