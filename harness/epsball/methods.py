"""The base classes of plugins. A subclass is a frozen dataclass whose fields are its options."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from torch import Tensor, nn

from epsball.options import Options
from epsball.threat.ball import Threat

if TYPE_CHECKING:
    from epsball.evaluation.ladder import Ladder
    from epsball.evaluation.preparation import Preparation
    from epsball.evaluation.search import Search
    from epsball.evaluation.shard import Shard
    from epsball.evaluation.task import Task, WhiteBox
    from epsball.training.batch import Batch

Access = Literal["gradients", "scores", "labels"]
AttackFunction = Callable[[nn.Module, Tensor, Tensor, Threat], Tensor]


@dataclass(frozen=True)
class Method(Options):
    """What every kind of plugin has."""

    paper: ClassVar[str | None] = None
    """Where it is described, as a web address without its scheme."""


@dataclass(frozen=True)
class Attack(Method, ABC):
    """Searches for breaks. Only the referee decides whether it found any."""

    norms: ClassVar[Sequence[str]] = ("Linf", "L2")
    """The threats that it works under: norms, or props such as `patch`."""
    goals: ClassVar[Sequence[str]] = ("untargeted",)
    """`epsball.GOALS` if it searches through `search.goal`, and so serves any."""
    access: ClassVar[Access] = "gradients"
    minimum_norm: ClassVar[bool] = False
    """Whether it may return points beyond eps, which then count as no break."""
    tuned: ClassVar[bool] = True
    """Whether it searches on a faster copy of the model, once that is shown to match."""

    def prepare(self, preparation: Preparation) -> Attack:
        """Works once a run, apart from the test examples. Returns the attack that then runs."""
        return self

    @abstractmethod
    def run(self, search: Search) -> Tensor | None:
        """Submits candidates through `search`, returns one for each example, or does both."""

    def query_budget(self) -> int | None:
        """The most images that it may send through the model for one example."""
        return None

    def expected_passes(self, classes: int) -> float | None:
        """Roughly what one surviving example costs. Only the progress bar uses it."""
        return self.query_budget()


@dataclass(frozen=True)
class Suite(Method, ABC):
    """Schedules methods over one shard of examples."""

    version: ClassVar[int]
    """Raise it whenever the search changes."""
    norms: ClassVar[Sequence[str]] = ("Linf", "L2")
    goals: ClassVar[Sequence[str]] = ("untargeted",)

    def prepare(self, preparation: Preparation) -> Suite:
        """Works once a run, apart from the test examples. Returns the suite that then runs."""
        return self

    @abstractmethod
    def run(self, shard: Shard) -> None:
        """Attacks the shard's open examples."""

    def sweep(self, ladder: Ladder) -> bool:
        """For a curve: may search all the budgets at once, and returns whether it has.

        If not, `run` gets each budget in turn, with the survivors of the one below.
        """
        return False

    def expected_passes(self, classes: int) -> float | None:
        """Roughly what one surviving example costs. Only the progress bar uses it."""
        return None

    def advice(self) -> str | None:
        """What to try when the end of the budget was still finding breaks."""
        return None


@dataclass(frozen=True)
class Certifier(Method, ABC):
    """Proves that examples have no break. The harness holds its claims against the attacks'."""

    norms: ClassVar[Sequence[str]] = ("Linf", "L2")
    goals: ClassVar[Sequence[str]] = ("untargeted",)
    costly: ClassVar[bool] = False
    """A costly one gets only what is still open. The others get broken examples too."""
    radii: ClassVar[bool] = False
    """Whether it can return radii, and so run with no eps."""

    def prepare(self, model: WhiteBox, x: Tensor, threat: Threat) -> object:
        """Studies the model once a run, with a few images. It may raise `Unsupported`."""
        return None

    @abstractmethod
    def run(self, task: Task) -> Tensor:
        """For each example, a bool for the threat, or a radius that no break is nearer than."""

    def recheck(self, task: Task) -> Tensor:
        """What `verify` holds stored claims against. A statistical one gives a generous bound."""
        return self.run(task)

    def failure_probability(self) -> float:
        """The chance that it gives one example a false certificate."""
        return 0.0


@dataclass(frozen=True)
class VotingCertifier(Certifier):
    """Certifies the model's vote over random draws of its input, which is another classifier.

    Every figure of a run with one is for that classifier.
    """

    costly = True

    @abstractmethod
    def draw(self, x: Tensor) -> Tensor:
        """One draw of each input, from the global generator. Attacks differentiate through it."""

    @abstractmethod
    def predict(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The class that wins each input's vote, or -1 to abstain."""


@dataclass(frozen=True)
class Model(Method, ABC):
    """Builds a classifier that takes images in [0, 1] and returns logits."""

    trained: ClassVar[bool] = False
    """False for a bare architecture, which is evaluated only with a weights file."""
    dataset: ClassVar[str | None] = None
    """The data set to evaluate on when none is named."""
    clean_accuracy: ClassVar[float | None] = None
    """On `dataset`. A run that measures something far from it stops."""

    @abstractmethod
    def build(self) -> nn.Module: ...


@dataclass(frozen=True)
class Dataset(Method, ABC):
    """Labelled images, and the threat that they are usually evaluated under."""

    classes: ClassVar[int]
    threats: ClassVar[Sequence[Threat]] = ()
    """The usual budget in each norm. The first is the data set's track."""

    @abstractmethod
    def load(self, split: Literal["train", "test"], n: int | None) -> object:
        """At least the first `n` examples, or all of them, in a form that `evaluate` takes."""

    def class_names(self) -> Sequence[str] | None:
        """In the order of the labels. Pictures show them."""
        return None


@dataclass(frozen=True)
class TrainingDefense(Method):
    """A batch loss, and optional steps around the update. It has no loop of its own."""

    def loss(self, batch: Batch) -> Tensor:
        """The scalar to minimise."""
        return nn.functional.cross_entropy(batch.model(batch.x), batch.y)

    @contextmanager
    def around_update(self, batch: Batch) -> Iterator[None]:
        """Encloses the loss, its backward pass and the optimiser's step."""
        yield
