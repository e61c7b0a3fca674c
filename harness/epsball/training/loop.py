"""The updates of one stage, an epoch at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError
from epsball.target.borrow import frozen
from epsball.threat.ball import Threat
from epsball.training.augment import augment
from epsball.training.averaging import Average
from epsball.training.batch import Batch
from epsball.training.data import Splits
from epsball.training.defense import Defenses, head
from epsball.training.parallel import in_parallel
from epsball.training.passes import Passes
from epsball.training.recipe import Recipe, Stage
from epsball.training.schedule import learning_rate, make_optimizer, ramp
from epsball.workers.group import follow_leader_, total
from epsball.workers.team import Team

CHECK_EVERY = 50
"""Updates between looks at the loss. Each look makes a GPU wait for the host."""


@dataclass(frozen=True)
class StagePlan:
    """A stage with its names resolved."""

    stage: Stage
    defenses: Defenses
    threat: Threat
    augmentation: dict[str, Any]


class Loop:
    """One stage's state: the model, its average, the optimiser and what the defenses keep."""

    def __init__(
        self,
        plan: StagePlan,
        model: nn.Module,
        data: Splits,
        recipe: Recipe,
        passes: Passes,
        team: Team,
    ) -> None:
        self.team = team
        x, y, decay = data.x, data.y, recipe.average
        self.plan, self.model, self.x, self.y, self.passes = plan, model, x, y, passes
        usual = x.is_cuda and torch.cuda.is_bf16_supported()
        self.mixed = usual if recipe.mixed_precision is None else recipe.mixed_precision
        self.kept = nn.ModuleDict()
        self.learner = head(model) if plan.stage.learn == "head" else model
        self.learning = [p for p in self.learner.parameters() if p.requires_grad]
        for defense in plan.defenses.members:
            with self._learning():
                kept = defense.prepare(model.eval(), x, y)
            if kept is not None:
                self.kept[type(defense).__name__] = kept.to(x.device).train()
        self.learning += [p for p in self.kept.parameters() if p.requires_grad]
        self.optimizer = make_optimizer(plan.stage, self.learning)
        self.average = Average(model, decay) if decay else None
        self.parts = nn.ModuleDict({"model": model, "kept": self.kept})
        if self.average:
            self.parts["average"] = self.average
        self._shared_loss: Callable[[Batch], Tensor] = self._loss
        if team.size > 1:
            with self._learning():
                learners = nn.ModuleList([model, self.kept])
                self._shared_loss = in_parallel(learners, self._loss, x.device)

    @property
    def product(self) -> nn.Module:
        """The model that is validated and kept."""
        return self.average.model if self.average else self.model

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"optimizer.{index}.{name}": value
            for index, entry in self.optimizer.state_dict()["state"].items()
            for name, value in entry.items()
        }
        return {**self.parts.state_dict(), **moments}

    def restore(self, state: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key in [key for key in state if key.startswith("optimizer.")]:
            _, index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = state.pop(key).clone()
        self.parts.load_state_dict(state)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def epoch(self, number: int, seed: object, report: Callable[[float], None]) -> float:
        """Runs the stage's epoch `number`, from 0. Returns the mean loss, or NaN at a bad one."""
        groups, device, team = self._groups(number, seed), self.x.device, self.team
        shared, losses = seeds.generator(device, seed, number), torch.zeros((), device=device)
        own = seeds.generator(device, seed, number, team.rank) if team.size > 1 else shared
        last = None
        with self._learning():
            for done, rows in enumerate(groups, 1):
                if rows is not last:  # A replayed batch keeps its augmentation.
                    x, last = augment(self.x[rows], shared, **self.plan.augmentation), rows
                # Schedules are read at the middle of an update, so that no rate is zero.
                batch = self._batch(rows, x, number + (done - 0.5) / len(groups), own)
                losses += self._update(batch, len(batch.x) * team.size / len(rows))
                if self.average:
                    self.average.update(self.model, number * len(groups) + done)
                if done % CHECK_EVERY == 0:
                    if not self._mean(losses).isfinite():
                        return math.nan
                    report(done / len(groups))
        follow_leader_(team, self.parts.buffers())
        return float(self._mean(losses)) / len(groups)

    def _groups(self, number: int, seed: object) -> list[Tensor]:
        """Each update's rows. With R replays, one sweep through the data lasts R epochs."""
        replays = max(defense.replays() for defense in self.plan.defenses.members)
        sweep, part = divmod(number, replays)
        size, device = self.plan.stage.batch_size, self.x.device
        generator = seeds.generator(device, seed, "order", sweep)
        groups = torch.randperm(len(self.x), generator=generator, device=device).split(size)
        if len(groups) > 1 and len(groups[-1]) < min(size, 2 * self.team.size):
            groups = groups[:-1]  # Batch norm cannot learn from one example.
        if len(groups[0]) < self.team.size:
            raise EpsballError(
                f"A batch of {len(groups[0])} is too few for {self.team.size} workers."
            )
        return [groups[(part * len(groups) + update) // replays] for update in range(len(groups))]

    def _batch(self, rows: Tensor, x: Tensor, epoch: float, generator: torch.Generator) -> Batch:
        """This worker's part of an update's `rows`, whose augmented images are `x`."""
        plan, share = self.plan, ramp(self.plan.stage, epoch)
        rows, x = (whole.tensor_split(self.team.size)[self.team.rank] for whole in (rows, x))
        return Batch(
            model=self.model,
            x=x,
            y=self.y[rows],
            original=self.x[rows],
            rows=rows,
            threat=Threat(plan.threat.norm, share * plan.threat.eps),
            generator=generator,
            stage_loss=self._loss,
            ramp=share,
            epoch=epoch,
            kept=self.kept,
            augmentation=plan.augmentation,
            passes=self.passes,
            _mean=self._mean,
        )

    def _mean(self, values: Tensor) -> Tensor:
        return values if self.team.size == 1 else total(self.team, values) / self.team.size

    @contextmanager
    def _learning(self) -> Iterator[None]:
        """Train mode and gradients for what this stage trains, and for nothing else."""
        with frozen(self.model):
            self.learner.train()
            for parameter in self.learning:
                parameter.requires_grad_(True)
            yield

    def _loss(self, batch: Batch) -> Tensor:
        # The cache would keep the casts made during an attack, which carry no gradient.
        with torch.autocast(batch.x.device.type, torch.bfloat16, self.mixed, False):
            loss = self.plan.defenses.leader.loss(batch)
        if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
            raise EpsballError("A defense's loss must be a scalar tensor with a gradient.")
        return loss

    def _update(self, batch: Batch, weight: float) -> Tensor:
        """`weight` makes up for a part of the batch that is larger or smaller than the others."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.plan.stage, batch.epoch)
        with ExitStack() as stack:
            for defense in self.plan.defenses.members:
                stack.enter_context(defense.around_update(batch))
            loss = self._shared_loss(batch) * weight
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        with torch.no_grad():
            for defense in self.plan.defenses.members:
                defense.after_update(batch)
        return loss.detach()
