"""The one protocol for every detector: fit it, then set its threshold on other images."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball.defending.bases import Detector, Lessons, Seen, State
from epsball.defending.blind import blind_attack
from epsball.defending.fitted import FittedDetector
from epsball.defending.guard import Calibration, Tap, profile, scored
from epsball.defending.layers import find_stages
from epsball.errors import EpsballError
from epsball.target.counted import Target
from epsball.threat.ball import Threat

CALIBRATION_IMAGES = 1000
ALARMS_TO_CALIBRATE = 10
"""A rarer false alarm takes more images, so that about this many lie above the threshold."""
FEWEST_UNSEEN = 200
MOST_GUIDES = 500
ALARM_UNIT = 0.01

Supply = Callable[[int], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Fitting:
    model: Target
    threat: Threat
    generator: torch.Generator
    training: Supply
    unseen: Callable[[int], Tensor | None]
    """Images that neither trained the model nor are under test, if there are any."""

    def fit(self, name: str, detector: Detector, identity: str) -> FittedDetector:
        subject = self.model._subject
        (x, y), (contrast_x, contrast_y), held = self._split(detector)
        layers = [str(layer) for layer in detector.layers]
        layers = layers or detector.default_layers(find_stages(subject, held[:2]))
        tap = Tap(subject.module, subject.reading, layers)
        contrast, adversarial = self._contrast(detector, tap, contrast_x, contrast_y)
        reference = self._see(detector, tap, x)[0]
        state = detector.fit(Lessons(reference, y, contrast, adversarial, self.generator))
        if not isinstance(state, dict) or not all(isinstance(v, Tensor) for v in state.values()):
            raise EpsballError("a detector's fit must return a dict of tensors")
        state = {key: value.detach().to(subject.device) for key, value in state.items()}
        seen, profiles = self._see(detector, tap, held)
        with torch.no_grad():
            scores = scored(detector, state, seen)
        calibration = _calibrate(scores, seen.logits, detector.false_alarm)
        guides = _guides(profiles, seen.logits, scores)
        return FittedDetector(name, detector, layers, state, guides, calibration, identity)

    def _split(
        self, detector: Detector
    ) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor], Tensor]:
        """Reference, contrast and calibration images. A small supply is shared in proportion."""
        rate = detector.false_alarm
        wanted = max(CALIBRATION_IMAGES, math.ceil(ALARMS_TO_CALIBRATE / rate))
        fewest = math.ceil(1 / rate)
        # A model's own training images look more normal than new ones, and would set it too low.
        held = self.unseen(wanted)
        held = held if held is not None and len(held) >= max(FEWEST_UNSEEN, fewest) else None
        sizes = [
            max(1, detector.reference_images),
            detector.contrast_images,
            wanted * (held is None),
        ]
        x, y = self.training(sum(sizes))
        first, second = (-(-len(x) * sum(sizes[:k]) // sum(sizes)) for k in (1, 2))
        held = x[second:] if held is None else held
        if len(held) < fewest:
            raise EpsballError(
                f"{len(x)} images apart from the test examples are too few to fit it and to set a "
                f"false-alarm rate of {rate:g}. Give more as train_data (--train-dataset)"
            )
        return (x[:first], y[:first]), (x[first:second], y[first:second]), held.to(x)

    def _contrast(self, detector: Detector, tap: Tap, x: Tensor, y: Tensor) -> tuple[Seen, Tensor]:
        if not detector.contrast_images:
            return Seen([], x.new_empty(0, self.model.classes)), y.bool()
        images = torch.cat([x, *blind_attack(self.model, x, y, self.threat, self.generator)])
        seen = self._see(detector, tap, images)[0]
        clean, noisy, attacked = (seen.logits.argmax(1) == y.repeat(3)).chunk(3)
        kept = torch.cat([torch.ones_like(clean), noisy, clean & ~attacked])
        kept &= seen.logits.isfinite().all(1)
        adversarial = (torch.arange(len(images), device=x.device) >= 2 * len(x))[kept]
        if adversarial.sum() < 2:
            raise EpsballError(
                f"it learns from attacks, and {int(adversarial.sum())} of {len(x)} succeeded at "
                f"{self.threat}. Fit it at a larger eps, and give the saved detector to this run"
            )
        return Seen([part[kept] for part in seen.features], seen.logits[kept]), adversarial

    def _see(self, detector: Detector, tap: Tap, x: Tensor) -> tuple[Seen, Tensor]:
        subject = self.model._subject

        def work(rows: slice) -> tuple[Tensor, ...]:
            features, logits = subject.call(x[rows], tap)  # type: ignore[misc]
            return logits, profile(features), *map(detector.summarise, features)  # type: ignore[has-type]

        with torch.no_grad():
            logits, profiles, *features = subject.chunker.map(len(x), work)
        return Seen(features, logits), profiles


def _calibrate(scores: Tensor, logits: Tensor, false_alarm: float) -> Calibration:
    if bad := int((~scores.isfinite()).sum()):
        raise EpsballError(f"its score is NaN or infinite on {bad} of {len(scores)} clean images")
    # A new clean image is as likely to take any rank among these, so it lies above this one
    # with a chance of at most `false_alarm`.
    ranked = scores.sort().values
    threshold = ranked[math.ceil((len(scores) + 1) * (1 - false_alarm)) - 1]
    spread = float(ranked[len(ranked) * 3 // 4] - ranked[len(ranked) // 4])
    size = float(logits.nan_to_num(0, 0, 0).abs().amax(1).median())
    return Calibration(float(threshold), spread or 1, ALARM_UNIT * size or 1, len(scores))


def _guides(profiles: Tensor, logits: Tensor, scores: Tensor) -> State:
    profiles = profiles.nan_to_num(0, 0, 0)
    centre, spread = profiles.mean(0), profiles.std(0)
    spread = spread + 0.1 * spread.mean() + 1e-12
    calm = scores.argsort()[: min(MOST_GUIDES, (len(scores) + 1) // 2)]
    known = (profiles[calm] - centre) / spread
    return {
        "centre": centre,
        "spread": spread,
        "profiles": known,
        "classes": logits[calm].argmax(1),
    }
