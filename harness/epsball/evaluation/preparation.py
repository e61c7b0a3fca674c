"""What a method is given once a run, before any shard. It never shows a test example."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError
from epsball.evaluation.aiming import Aim
from epsball.evaluation.shard import Ledger, blamed_on
from epsball.goals import Goal
from epsball.loading.methods import check_fit, resolve_attack
from epsball.methods import Attack
from epsball.registry import Registry
from epsball.target.counted import Target
from epsball.target.subject import Subject
from epsball.target.surrogates import Surrogates
from epsball.threat.ball import Threat
from epsball.threat.props import Prop


@dataclass(frozen=True)
class Supplies:
    """Where a run's methods get data and other models."""

    registry: Registry
    examples: Callable[[int], tuple[Tensor, Tensor]]
    unseen: Callable[[int], Tensor | None]
    """Images that are neither under test nor in the training split, where there are any."""
    model: Callable[[object, Path | None], nn.Module]
    cleanup: ExitStack
    """Closes when the run ends."""


@dataclass
class Workshop:
    """What all of a run's preparations share. `sample` is for the harness's own probes."""

    subject: Subject
    threat: Threat
    aim: Aim
    seed: int
    sample: tuple[Tensor, Tensor]
    supplies: Supplies
    ledger: Ledger
    announce: Callable[[str], None]
    surrogates: Surrogates = field(init=False)

    def __post_init__(self) -> None:
        self.surrogates = Surrogates(self.subject, *self.sample, self.supplies.cleanup)


@dataclass(frozen=True)
class Preparation:
    _workshop: Workshop
    _view: Callable[[], Target]
    _name: str

    @cached_property
    def model(self) -> Target:
        """The evaluated model, with the access that the method declared."""
        return self._view()

    @cached_property
    def generator(self) -> torch.Generator:
        workshop = self._workshop
        return seeds.generator(workshop.subject.device, workshop.seed, "prepare", self._name)

    @property
    def threat(self) -> Threat:
        return self._workshop.threat

    @property
    def targeted(self) -> bool:
        return self._workshop.aim.target is not None

    def examples(self, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` labelled images in a seeded order, none of them a test example."""
        like = self._workshop.sample[0]
        x, y = self._workshop.supplies.examples(count)
        if y.max() >= self._workshop.subject.classes:
            raise EpsballError(f"the training labels go up to {int(y.max())}, beyond the model's")
        return x.to(like), y.to(like.device)

    def goal(self, labels: Tensor) -> Goal:
        """The run's goal, for other examples than its own."""
        workshop = self._workshop
        if isinstance(workshop.aim.target, str):
            raise EpsballError("it makes one result for all images, so give one class as target")
        return workshop.aim.goal(labels, 0, workshop.subject.classes)

    def attack(self, spec: object, on: Target | None = None) -> Attack:
        """The attack that `spec` names, prepared for this model or for the model `on`."""
        workshop = self._workshop
        name, attack = resolve_attack(spec, workshop.supplies.registry)
        check_fit(name, attack, workshop.threat.norm, workshop.aim.name)

        def view() -> Target:
            model = self.model if on is None else on
            return (model.tuned() if attack.tuned else model).limited(attack.access)

        prepared = attack.prepare(replace(self, _view=view, _name=f"{self._name} {name}"))
        if not isinstance(prepared, Attack):
            raise EpsballError(f"its prepare returned {type(prepared).__name__}, not an attack")
        return prepared

    def surrogate(self, model: object = None, weights: object = None) -> Target:
        """Another model, named as for `evaluate`; by default this one with other `weights`."""
        path = None if weights is None else Path(str(weights))
        return self._workshop.surrogates.adopt(self._workshop.supplies.model(model, path))

    def ensemble(self, members: Sequence[Target]) -> Target:
        """A surrogate whose logits are the mean of those of `members`."""
        return self._workshop.surrogates.mean_of(members)

    def count_surrogate(self, passes: int) -> None:
        """Reports passes through a model that the harness cannot see, such as one in training."""
        self._workshop.surrogates.meter.count(forward=passes)

    def exhibit(self, artwork: Tensor) -> None:
        """Hands over the paint of the threat's prop. A run has one."""
        workshop = self._workshop
        if not isinstance(workshop.threat, Prop) or workshop.threat.artwork is not None:
            raise EpsballError("only one artwork may be exhibited, and only for a prop")
        workshop.threat = workshop.threat.painted(artwork, workshop.sample[0])

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Books any passes inside as the preparation of `name`, and names it if it fails."""
        workshop, title = self._workshop, f"{name}: preparation"
        workshop.announce(title)
        before = workshop.surrogates.meter.passes
        with blamed_on(name), seeds.forked(workshop.subject.device, workshop.seed, title):
            yield
        spent = workshop.subject.meter.passes > workshop.ledger.passes
        if spent or (name != self._name and workshop.surrogates.meter.passes > before):
            workshop.ledger.book(title)
