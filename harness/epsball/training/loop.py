"""The updates of one stage, an epoch at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from epsball.errors import EpsballError
from epsball.target.borrow import frozen
from epsball.threat.ball import Threat
from epsball.training.augment import augment
from epsball.training.averaging import Average
from epsball.training.batch import Batch
from epsball.training.defense import Defenses
from epsball.training.recipe import Stage
from epsball.training.schedule import learning_rate, make_optimizer, ramp

CHECK_EVERY = 50
"""Updates between looks at the loss. Each look makes a GPU wait for the host."""


@dataclass(frozen=True)
class StagePlan:
    """A stage with its names resolved."""

    stage: Stage
    defenses: Defenses
    threat: Threat


class Loop:
    """One stage's state: the model, its average, the optimiser and what the defenses keep."""

    def __init__(
        self, plan: StagePlan, model: nn.Module, x: Tensor, y: Tensor, decay: float, mixed: bool
    ) -> None:
        self.plan, self.model, self.x, self.y, self.mixed = plan, model, x, y, mixed
        self.kept = nn.ModuleDict()
        for defense in plan.defenses.members:
            if (kept := defense.prepare(model, x, y)) is not None:
                self.kept[type(defense).__name__] = kept.to(x.device)
        self.learner = _head(model) if plan.stage.learn == "head" else model
        learning = [*self.learner.parameters(), *self.kept.parameters()]
        self.learning = [parameter for parameter in learning if parameter.requires_grad]
        self.optimizer = make_optimizer(plan.stage, self.learning)
        self.average = Average(model, decay) if decay else None
        self.parts = nn.ModuleDict({"model": model, "kept": self.kept})
        if self.average:
            self.parts["average"] = self.average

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

    def epoch(
        self, number: int, generator: torch.Generator, report: Callable[[float], None]
    ) -> float:
        """Runs the stage's epoch `number`, from 0. Returns the mean loss, or NaN at a bad one."""
        stage, device = self.plan.stage, self.x.device
        order = torch.randperm(len(self.x), generator=generator, device=device)
        groups = order.split(stage.batch_size)
        if len(groups) > 1 and len(groups[-1]) == 1 < stage.batch_size:
            groups = groups[:-1]  # Batch norm cannot learn from one example.
        replays = max(defense.replays() for defense in self.plan.defenses.members)
        updates, total = len(groups) * replays, torch.zeros((), device=device)
        with self._learning():
            for done, (x, y, original) in enumerate(self._images(groups, replays, generator), 1):
                # Schedules are read at the middle of an update, so that no rate is zero.
                epoch = number + (done - 0.5) / updates
                share = ramp(stage, epoch)
                threat = Threat(self.plan.threat.norm, share * self.plan.threat.eps)
                total += self._update(
                    Batch(self.model, x, y, original, threat, share, epoch, generator, self.kept)
                )
                if self.average:
                    self.average.update(self.model, number * updates + done)
                if done % CHECK_EVERY == 0:
                    if not total.isfinite():
                        return math.nan
                    report(done / updates)
        return float(total) / updates

    @contextmanager
    def _learning(self) -> Iterator[None]:
        """Train mode and gradients for what this stage trains, and for nothing else."""
        with frozen(self.model):
            self.learner.train()
            for parameter in self.learning:
                parameter.requires_grad_(True)
            yield

    def _images(
        self, groups: Sequence[Tensor], replays: int, generator: torch.Generator
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        changes = self.plan.stage.model_dump(include={"shift", "flip", "cutout"})
        for rows in groups:
            original = self.x[rows]
            yield from [(augment(original, generator, **changes), self.y[rows], original)] * replays

    def _update(self, batch: Batch) -> Tensor:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.plan.stage, batch.epoch)
        with ExitStack() as stack:
            for defense in self.plan.defenses.members:
                stack.enter_context(defense.around_update(batch))
            # The cache would keep the casts made during an attack, which carry no gradient.
            with torch.autocast(batch.x.device.type, torch.bfloat16, self.mixed, False):
                loss = self.plan.defenses.leader.loss(batch)
            if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
                raise EpsballError("A defense's loss must be a scalar tensor with a gradient.")
            self.parts.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss.detach()


def _head(model: nn.Module) -> nn.Module:
    linear = [module for module in model.modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise EpsballError('learn = "head" needs a model with an nn.Linear layer.')
    return linear[-1]
