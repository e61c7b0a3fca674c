"""The base classes of transformations and detectors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from epsball.methods import Method
from epsball.options import Several, Share

State = dict[str, Tensor]


@dataclass(frozen=True)
class Transformation(Method, ABC):
    """Changes each image before the model sees it."""

    random: ClassVar[bool] = False
    resizes: ClassVar[bool] = False
    """Whether it changes the height or the width."""

    @abstractmethod
    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """Images in [0, 1], each made from its own row of `x` alone."""

    def stand_in(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """Something like `apply` whose gradient attacks use in its place. It gets the same draws.

        Leave it alone if `apply` has a useful gradient itself.
        """
        return self.apply(x, generator)

    @property
    def has_stand_in(self) -> bool:
        return type(self).stand_in is not Transformation.stand_in


class Seen(NamedTuple):
    """What a detector sees of some images."""

    features: list[Tensor]
    """One for each layer, as `Detector.summarise` left it."""
    logits: Tensor


class Lessons(NamedTuple):
    """What a detector is fitted on. No image is in both `reference` and `contrast`."""

    reference: Seen
    """Clean images."""
    labels: Tensor
    """Their classes."""
    contrast: Seen
    """Clean and noisy images, and successful attacks on them."""
    adversarial: Tensor
    """Which rows of `contrast` are attacks."""
    generator: torch.Generator


@dataclass(frozen=True, kw_only=True)
class Detector(Method, ABC):
    """Scores how suspicious each input is. The harness sets the threshold, on other images."""

    reference_images: ClassVar[int] = 2000
    contrast_images: ClassVar[int] = 400
    """How many images of each kind it wants. A contrast image costs an attack."""

    false_alarm: Annotated[Share, Field(gt=0, lt=1)] = 0.05
    layers: Several = ()

    def default_layers(self, stages: list[str]) -> list[str]:
        """Chooses from the last layer of each stage of the model, earliest first."""
        return stages

    def summarise(self, feature: Tensor) -> Tensor:
        """What to keep of a layer's output: by default each channel's mean over positions."""
        return positions_last(feature).mean(2)

    @abstractmethod
    def fit(self, lessons: Lessons) -> State:
        """Everything that `score` needs."""

    @abstractmethod
    def score(self, state: State, seen: Seen) -> Tensor:
        """One number a row, higher for a likelier attack. Attacks use its gradient."""


def positions_last(feature: Tensor) -> Tensor:
    """A layer's output as (n, channels, positions). Three axes are a transformer's tokens."""
    if feature.ndim == 3:
        return feature.transpose(1, 2)
    return feature.flatten(2) if feature.ndim > 3 else feature[..., None]
