"""The base class of training defenses, and how several of them combine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn

from epsball import methods
from epsball.errors import EpsballError
from epsball.loading.methods import resolve_as
from epsball.options import values
from epsball.registry import Registry
from epsball.threat.ball import Threat
from epsball.training.batch import Batch


@dataclass(frozen=True)
class TrainingDefense(methods.TrainingDefense):
    """A batch loss, and optional steps around the update. It has no loop of its own."""

    norms: ClassVar[Sequence[str]] = ("Linf", "L2")
    select: ClassVar[Literal["robust", "clean", "last"]] = "robust"
    """Which epoch to keep, where the recipe does not say."""
    augmentation: ClassVar[Mapping[str, float]] = {}
    """The augmentation keys of a stage that sets none."""
    usual_loss: ClassVar[str | None] = None
    """The defense that joins this one in a stage that has no loss."""

    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> nn.Module | None:
        """Runs as a stage starts or resumes, in eval mode. It may initialise weights.

        What it returns is in `batch.kept`: its parameters are trained, and it is checkpointed.
        """
        return None

    def replays(self) -> int:
        """How many updates to make on each batch. An epoch has no more updates for that."""
        return 1

    def after_update(self, batch: Batch) -> None:
        """Runs without gradients once every `around_update` has ended. Constraints go here."""

    @staticmethod
    @contextmanager
    def headless(model: nn.Module) -> Iterator[None]:
        """Makes the model return the features that enter its last linear layer."""
        features: list[Tensor] = []
        with (
            head(model).register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])),
            model.register_forward_hook(lambda *_: features.pop(), prepend=True),
        ):
            yield


def head(model: nn.Module) -> nn.Module:
    linear = [module for module in model.modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise EpsballError("A probe or contrastive training needs a model with an nn.Linear layer.")
    return linear[-1]


@dataclass(frozen=True)
class Defenses:
    """One stage's defenses. At most one has a loss, and the rest act around the update."""

    members: list[TrainingDefense]
    leader: TrainingDefense
    specs: list[str]
    """Each one's name with all of its options."""


def combine(specs: Sequence[object], threat: Threat, registry: Registry) -> Defenses:
    named = [resolve_as(TrainingDefense, "defenses", spec, registry) for spec in specs]
    for place, (name, defense) in enumerate(named):
        if any(type(defense) is type(other) for _, other in named[:place]):
            raise EpsballError(f"The defense '{name}' is in one stage twice.")
        if threat.norm not in defense.norms:
            raise EpsballError(f"The defense '{name}' does not work in {threat.norm}.")
    losses = [pair for pair in named if type(pair[1]).loss is not TrainingDefense.loss]
    if not losses and (usual := [d.usual_loss for _, d in named if d.usual_loss]):
        return combine([usual[0], *specs], threat, registry)
    if len(losses) > 1:
        raise EpsballError(
            f"The defenses '{losses[0][0]}' and '{losses[1][0]}' each have a loss of their own. "
            "Keep one, or give them a stage each."
        )
    full = [_spec(name, defense) for name, defense in named]
    return Defenses([defense for _, defense in named], (losses or named)[0][1], full)


def _spec(name: str, defense: TrainingDefense) -> str:
    given = [f"{key}={value}" for key, value in values(defense).items() if value is not None]
    return f"{name}:{','.join(given)}" if given else name
