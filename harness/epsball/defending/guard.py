"""A fitted detector, the model that it guards, and the goal of slipping past it."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from epsball.defending.bases import Detector, Seen, State, positions_last
from epsball.defending.layers import LOGITS, in_order, tapped
from epsball.errors import EpsballError
from epsball.goals import Untargeted
from epsball.target.outputs import Reading

ALARM, STRANGENESS = -2, -1
"""The columns that a guarded model adds to its logits."""
UNSCORED = 50


@dataclass(frozen=True)
class Calibration:
    threshold: float
    """A score above it is a detection."""
    spread: float
    """Of the scores of clean images."""
    unit: float
    """The alarm for a score one spread above the threshold. It is small beside the logits, so that
    the allowance for their rounding covers that of a score."""
    images: int


class Tap(nn.Module):
    """A model that also shows the layers that a detector reads."""

    def __init__(self, model: nn.Module, reading: Reading, layers: list[str]) -> None:
        super().__init__()
        self.model, self.reading, self.layers, self.training = model, reading, layers, False

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        with tapped(self.model, [name for name in self.layers if name != LOGITS]) as found:
            logits = self.reading.logits(self.reading.scores(self.model(x), len(x)))
        return in_order(self.layers, {LOGITS: logits, **dict(found)}, len(x)), logits


def profile(features: list[Tensor]) -> Tensor:
    """Each channel's mean and spread over positions, for comparing an input with clean ones."""
    parts = []
    for feature in map(positions_last, features):
        parts.append(mean := feature.mean(2))
        if feature.shape[2] > 1:
            parts.append(((feature - mean[..., None]).square().mean(2) + 1e-12).sqrt())
    return torch.cat(parts, 1)


def scored(detector: Detector, state: State, seen: Seen) -> Tensor:
    scores = detector.score(state, seen)
    if not isinstance(scores, Tensor) or scores.shape != (len(seen.logits),):
        raise EpsballError("a detector's score must be a tensor with one number an image")
    return scores.to(seen.logits)


class Guarded(nn.Module):
    """Returns the logits, then the alarm, then the strangeness.

    An alarm above zero is a detection. The strangeness is the distance to the nearest of `guides`,
    clean inputs that pass, in the predicted class. It shows a way that needs no detector gradient.
    """

    def __init__(
        self, tap: Tap, detector: Detector, state: State, guides: State, calibration: Calibration
    ) -> None:
        super().__init__()
        self.tap, self.detector, self.state, self.guides = tap, detector, state, guides
        self.calibration, self.training = calibration, False

    def forward(self, x: Tensor) -> Tensor:
        features, logits = self.tap(x)
        seen = Seen([self.detector.summarise(feature) for feature in features], logits)
        settings = self.calibration
        excess = (scored(self.detector, self.state, seen) - settings.threshold) / settings.spread
        # A NaN is never a detection. Its value here lies below that of any finite score.
        alarm = excess.clamp(-1e15, 1e15).asinh().nan_to_num(-UNSCORED) * settings.unit
        return torch.cat([logits, alarm[:, None], self._strangeness(features, logits)], 1)

    def unscored(self, outputs: Tensor) -> Tensor:
        """The rows for which the detector returned NaN."""
        return outputs[:, ALARM] < -0.99 * UNSCORED * self.calibration.unit

    def _strangeness(self, features: list[Tensor], logits: Tensor) -> Tensor:
        guides = self.guides
        own = (profile(features) - guides["centre"]) / guides["spread"]
        known = guides["profiles"].to(own.dtype)
        distances = torch.cdist(own.detach(), known).nan_to_num(0)
        other_class = guides["classes"] != logits.argmax(1, keepdim=True)
        nearest = (distances + other_class * distances.amax(1, keepdim=True)).argmin(1)
        gap = (own - known[nearest]).square().mean(1, keepdim=True)
        return gap.log1p().nan_to_num(0, 0, 0).to(logits) * self.calibration.unit


class Undetected(Untargeted):
    """A break is misclassified and raises no alarm. A clean input that raises one is wrong.

    It reads a guarded model's outputs. `margins`, `lead` and `loss` look at the logits alone.
    """

    name: ClassVar[str] = "undetected"

    def margin(self, logits: Tensor) -> Tensor:
        return torch.maximum(self.class_margin(logits), self.alarm(logits))

    def clean_margin(self, logits: Tensor) -> Tensor:
        # An alarm of exactly zero is no detection.
        quiet = torch.finfo(logits.dtype).tiny - self.alarm(logits)
        return torch.minimum(self.class_margin(logits), quiet)

    def class_margin(self, logits: Tensor) -> Tensor:
        return super().margin(logits[:, :ALARM])

    def alarm(self, logits: Tensor) -> Tensor:
        return logits[:, ALARM]

    def strangeness(self, logits: Tensor) -> Tensor:
        return logits[:, STRANGENESS]

    def loss(self, logits: Tensor) -> Tensor:
        return super().loss(logits[:, :ALARM])

    def margins(self, logits: Tensor) -> Tensor:
        return nn.functional.pad(super().margins(logits[:, :ALARM]), (0, -ALARM), value=torch.inf)

    def ways(self, classes: int) -> int:
        return super().ways(classes + ALARM)
