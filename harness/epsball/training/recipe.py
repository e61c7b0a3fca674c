"""What a recipe may say."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from epsball.options import Count, NonNegative, Positive, Share
from epsball.records.files import Strict
from epsball.training.defense import TrainingDefense


def _listed(value: object) -> object:
    return list(value) if isinstance(value, list | tuple) else [value]


AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Listed = BeforeValidator(_listed)
Whole = Annotated[int, Field(ge=0)]
BelowOne = Annotated[NonNegative, Field(lt=1)]
AUGMENTATION = {"shift", "flip", "cutout", "crop", "rotate", "jitter"}


class Stage(Strict):
    """Some epochs with one loss, one optimiser and one schedule."""

    model_config = ConfigDict(strict=True)

    defense: Annotated[list[str | InstanceOf[TrainingDefense]], Listed, Field(min_length=1)]
    epochs: Count
    batch_size: Count = 128
    learn: Literal["all", "head"] = "all"

    optimizer: Annotated[Literal["adam", "adamw", "sgd"], AnyCase] = "adam"
    lr: Positive = 1e-3
    momentum: BelowOne = 0.9
    weight_decay: NonNegative = 0.0

    schedule: Annotated[Literal["constant", "step", "cosine", "cyclic"], AnyCase] = "constant"
    warmup: NonNegative | None = None
    milestones: Annotated[list[Positive], Listed] = Field(default_factory=list)
    lr_factor: Share = 0.1

    train_eps: NonNegative | None = None
    eps_ramp: NonNegative = 0.0

    shift: Whole = 0
    flip: bool = False
    cutout: Whole = 0
    crop: BelowOne = 0.0
    rotate: Annotated[NonNegative, Field(le=180)] = 0.0
    jitter: Share = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.schedule == "step") != bool(self.milestones):
            raise ValueError('milestones and schedule = "step" go together')
        if self.warmup is not None and self.warmup >= self.epochs:
            raise ValueError(f"warmup is {self.warmup:g}, but it must be less than epochs")
        return self


class Recipe(Strict):
    """A whole training run."""

    model_config = ConfigDict(strict=True)

    model: str | None = None
    weights: str | None = None
    mean: Annotated[list[float], Listed] | None = None
    std: Annotated[list[Positive], Listed] | None = None

    dataset: str | None = None
    n: Count | None = None
    norm: str | None = None
    eps: NonNegative | None = None

    seed: int = 0
    average: BelowOne = 0.0
    mixed_precision: bool | None = None

    validation: Count = 1000
    validation_steps: Count = 20
    select: Literal["robust", "clean", "last"] | None = None
    stop_on_collapse: bool = False

    stages: Annotated[list[Stage], Field(min_length=1)]
