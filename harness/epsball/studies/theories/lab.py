"""What a theory is, what it is given to work with, and what it hands back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_args

import torch
from torch import Tensor, nn

from epsball.ascent import Steepest
from epsball.errors import EpsballError
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.plan import choose_threat, make_plan, resolve_attacks
from epsball.evaluation.progress import Progress
from epsball.evaluation.result import Result
from epsball.evaluation.setting import Setting
from epsball.goals import Untargeted
from epsball.loading.apart import Apart
from epsball.loading.examples import Examples
from epsball.options import Options, Several
from epsball.registry import Registry
from epsball.reporting.tables import Table
from epsball.target.subject import Subject
from epsball.threat.ball import Threat
from epsball.threat.norms import L2, LINF

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LISTED = get_args(Several)[1]
"""Lets an option that is a typed tuple be one value, or text such as `[first,second]`."""
MOST_VALUES = 2**30
"""The most pixel values in a training set, which is held in memory: 4 GiB."""
REACH = 2.5
"""The length of an ascent's path, in units of eps."""


def strides(threat: Threat, steps: int) -> Steepest:
    return Steepest(threat.eps * min(1, REACH / steps))


class Inapplicable(EpsballError):
    """This model or data does not suit the experiment. A run with no theory named goes on."""


@dataclass(frozen=True)
class Finding:
    """An experiment's table, and how to draw each of its plots."""

    table: Table
    plots: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)


@dataclass(frozen=True)
class Pace:
    """Reports on one piece of work, which takes up `width` of the whole from `start`."""

    listener: Callable[[Progress], None] | None
    stage: str = ""
    start: float = 0.0
    width: float = 1.0

    def __call__(self, share: float) -> None:
        if self.listener:
            self.listener(Progress(self.start + share * self.width, None, self.stage))

    def parts(self, names: Sequence[str]) -> list[Pace]:
        width, prefix = self.width / len(names), self.stage and f"{self.stage}, "
        return [
            Pace(self.listener, prefix + name, self.start + place * width, width)
            for place, name in enumerate(names)
        ]


@dataclass
class Lab:
    """The arguments of `explain`, loaded. There may be no model, and no data."""

    registry: Registry
    device: torch.device
    seed: int
    setting: Setting | None
    examples: Examples | None
    n: int | None
    """How many examples the user asked for."""
    norm: str | None
    eps: float | str | None
    train_data: object
    suite: Any
    attacks: Any
    batch_size: int | None
    folder: Path | None

    @property
    def model(self) -> Setting:
        if self.setting is None:
            raise EpsballError("It needs a trained model. Name one.")
        return self.setting

    @property
    def data(self) -> Examples:
        if self.examples is None:
            raise EpsballError("It needs data. Name some (--dataset).")
        return self.examples

    @cached_property
    def subject(self) -> Subject:
        subject = self.model.study()
        if subject.reading.labels:
            raise Inapplicable("The model returns class labels, and this needs gradients.")
        return subject

    def threat(self, preferred: str | None = None) -> Threat:
        """The user's; or else the data set's usual one, in the `preferred` norm if it has that."""
        dataset = self.examples.dataset if self.examples else None
        usual = {threat.norm for threat in dataset.threats} if dataset else set()
        free = self.norm is None and self.eps is None and preferred in usual
        threat = choose_threat(preferred if free else self.norm, self.eps, dataset)
        if threat.norm not in (LINF, L2):
            raise Inapplicable(f"It works in Linf and L2, not in {threat.norm}.")
        if not threat.eps:
            raise EpsballError("It needs an eps above 0.")
        return threat

    def searcher(self, threat: Threat) -> str:
        """Names what `measure` will run. Call it early, since it refuses what cannot run."""
        attacks = resolve_attacks(self.attacks, self.registry)
        plan = make_plan(self.suite, attacks, [], threat, Untargeted.name, self.registry, True)
        return " and ".join(name for name, _ in attacks) or f"the suite {plan.name}"

    def measure(self, model: nn.Module, examples: Examples, threat: Threat, pace: Pace) -> Result:
        return evaluate(
            model,
            examples.source,
            n=len(examples),
            norm=threat.norm,
            eps=threat.eps,
            suite=self.suite,
            attacks=self.attacks,
            seed=self.seed,
            device=self.device,
            batch_size=self.batch_size,
            progress=lambda progress: pace(progress.done),
        )

    def training(self, count: int) -> tuple[Tensor, Tensor]:
        """At most `count` examples in a seeded order, none of which is a test image."""
        framing = self.setting.loaded.inputs if self.setting else None
        classes = len(self.data.sorted_names or ())
        apart = Apart(self.train_data, self.data, self.registry, self.seed, framing, classes)
        try:
            x, y = apart.take(min(count, MOST_VALUES // self.data.take(0, 1)[0].numel()))
        except EpsballError as error:
            raise EpsballError(f"{str(error).removesuffix('.')}.") from None
        return x.float(), y


@dataclass(frozen=True)
class Theory(Options, ABC):
    """Experiments on one account of adversarial examples. Its fields are its options."""

    stem: ClassVar[str]
    """The name of a table, and of a plot, that it always gives."""
    reads_weights: ClassVar[bool] = True
    """Whether it studies the model as trained. If not, a bare architecture will do."""

    @abstractmethod
    def run(self, lab: Lab, pace: Pace) -> list[Finding]: ...
