"""A training run: its stages in turn, with validation and a checkpoint after every epoch."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError, PluginError, brief
from epsball.loading.weights import load_weights
from epsball.records.training import Epoch, TrainingFolder, TrainingRecord
from epsball.threat.ball import Threat
from epsball.training import history
from epsball.training.data import Splits
from epsball.training.loop import Loop, StagePlan
from epsball.training.passes import Passes
from epsball.training.recipe import Recipe
from epsball.training.schedule import learning_rate, ramp
from epsball.training.validation import count_correct, has_collapsed, is_best
from epsball.workers.group import total
from epsball.workers.team import Team

VALIDATION_BATCH = 250


class TrainingProgress(NamedTuple):
    """How far a run is, in epochs, and the rows of those that are finished."""

    done: float
    total: int
    epochs: list[Epoch]


@dataclass
class Run:
    recipe: Recipe
    plans: list[StagePlan]
    threat: Threat
    data: Splits
    record: TrainingRecord
    folder: TrainingFolder | None
    progress: Callable[[TrainingProgress], None] | None
    team: Team
    best: dict[str, Tensor] = field(default_factory=dict)
    passes: Passes = field(default_factory=Passes)

    def train(self, model: nn.Module) -> None:
        """Runs the epochs that the record lacks, and leaves the best weights in `model`."""
        epochs, first = self.record.epochs, 0
        planned = sum(plan.stage.epochs for plan in self.plans)
        if epochs and self.folder:
            stored = copy.deepcopy(model)
            load_weights(self._bare(stored), self.folder.weights_path)
            self.best = self._bare(stored).state_dict()
        self._report(0)
        # A function, unlike a bound method, is shared by copies of the model, so they count too.
        counter = model.register_forward_hook(lambda _, __, logits: self.passes.count(logits))
        try:
            for number, plan in enumerate(self.plans, 1):
                due = first <= len(epochs) <= first + plan.stage.epochs and len(epochs) < planned
                if due and not self._halted():
                    with _blaming(plan):
                        self._stage(model, number, plan, first)
                first += plan.stage.epochs
        finally:
            counter.remove()
            if epochs and self.folder and self.team.leads:
                history.write_table(self.record, self.folder.path)
                history.write_plot(self.record, self.folder.path)
        self._bare(model).load_state_dict(self.best)

    def _stage(self, model: nn.Module, number: int, plan: StagePlan, first: int) -> None:
        """`first` is how many epochs the stages before this one have."""
        recipe, device = self.recipe, self.data.x.device
        with seeds.forked(device, recipe.seed, "prepare", number):
            loop = Loop(plan, model, self.data, recipe, self.passes, self.team)
        if self.folder and len(self.record.epochs) > first:
            loop.restore(self.folder.read_state(self.record))
            self.passes.total = 0  # The stage's first epoch has counted what `prepare` costs.
        for epoch in range(len(self.record.epochs) - first, plan.stage.epochs):
            self._epoch(loop, number, epoch)
            if self._halted():
                break
        model.load_state_dict(loop.product.state_dict())

    def _epoch(self, loop: Loop, stage: int, number: int) -> None:
        epochs, device, plan = self.record.epochs, self.data.x.device, loop.plan
        started = time.perf_counter()
        # Every draw comes from the epoch's place, so a checkpoint needs no generator's state.
        seed = self.recipe.seed, stage
        with seeds.forked(device, seed, number, *filter(None, [self.team.rank])):
            loss = loop.epoch(number, seed, self._report)
            if not math.isfinite(loss) or not all(p.isfinite().all() for p in loop.learning):
                kept = f" {self.folder.path} keeps the last good epoch." if self.folder else ""
                raise EpsballError(
                    f"The loss or the weights became NaN or infinite in epoch {len(epochs) + 1}."
                    f"{kept if epochs else ''} Try a lower lr."
                )
            clean, robust = self._validate(loop.product)
        select = self.recipe.select or self.plans[-1].defenses.leader.select
        row = Epoch(
            epoch=len(epochs) + 1,
            stage=stage,
            lr=learning_rate(plan.stage, number + 0.5),
            train_eps=plan.threat.eps * ramp(plan.stage, number + 1),
            loss=loss,
            clean_accuracy=clean,
            robust_accuracy=robust,
            collapsed=select != "clean" and has_collapsed(robust, epochs),
            passes=int(total(self.team, torch.tensor(self.passes.total, device=device))),
            seconds=round(time.perf_counter() - started, 3),
        )
        self.passes.total = 0
        improved = not epochs or is_best(row, epochs[self.record.best_epoch - 1], select)
        epochs.append(row)
        if improved:
            self.record.best_epoch = row.epoch
            self.best = copy.deepcopy(self._bare(loop.product).state_dict())
        if self.folder and self.team.leads:
            self.folder.commit(self.record, loop.state(), self.best if improved else None)
            history.write_table(self.record, self.folder.path)
        self._report(0)

    def _validate(self, model: nn.Module) -> tuple[float, float]:
        x, y, steps = self.data.held_x, self.data.held_y, self.recipe.validation_steps
        generator = seeds.generator(x.device, self.recipe.seed, "validation")
        batches = list(zip(x.split(VALIDATION_BATCH), y.split(VALIDATION_BATCH), strict=True))
        counts = [
            count_correct(model, *batch, self.threat, steps, generator)
            for batch in batches[self.team.rank :: self.team.size]
        ]
        clean, robust = total(self.team, y.new_tensor([(0, 0), *counts]).sum(0)).tolist()
        return clean / len(x), robust / len(x)

    def _bare(self, model: nn.Module) -> nn.Module:
        """The model without the recipe's normalisation, as its weights are stored."""
        return model.get_submodule("model" if self.record.mean else "")

    def _halted(self) -> bool:
        return self.recipe.stop_on_collapse and any(e.collapsed for e in self.record.epochs)

    def _report(self, part: float) -> None:
        if self.progress:
            epochs, total = self.record.epochs, sum(plan.stage.epochs for plan in self.plans)
            self.progress(TrainingProgress(len(epochs) + part, total, list(epochs)))


@contextmanager
def _blaming(plan: StagePlan) -> Iterator[None]:
    try:
        yield
    except EpsballError:
        raise
    except Exception as error:
        names = " and ".join(plan.defenses.specs)
        raise PluginError(f"Training with {names} failed: {brief(error)}") from error
