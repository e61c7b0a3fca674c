"""A fitted detector, as a safetensors file. It holds no code."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import safetensors.torch
import torch
from pydantic import Field
from torch import Tensor, nn

from epsball import options, seeds
from epsball.defending.bases import Detector, Seen, State
from epsball.defending.guard import Calibration, Guarded, Tap, scored
from epsball.errors import EpsballError, brief
from epsball.loading.methods import resolve_as
from epsball.records.files import Versioned, write_atomically
from epsball.records.run import MethodRecord
from epsball.registry import Registry
from epsball.target.borrow import frozen
from epsball.target.outputs import Reading
from epsball.target.probe import find_dependence
from epsball.target.subject import Subject

SUFFIX = ".safetensors"


class _Header(Versioned):
    FORMAT = "epsball-detector"
    VERSION = 1

    method: MethodRecord
    layers: list[str]
    model: str
    threshold: float
    spread: float = Field(gt=0)
    unit: float = Field(gt=0)
    images: int = Field(ge=1)


@dataclass(frozen=True, repr=False)
class FittedDetector:
    """Give it, or the file that `save` wrote, to `evaluate` as the detector of the same model."""

    name: str
    detector: Detector
    layers: list[str]
    state: State
    guides: State
    calibration: Calibration
    model: str
    """Identifies the weights and the transformations that it was fitted behind."""

    @property
    def method(self) -> MethodRecord:
        return MethodRecord(name=self.name, options=options.values(self.detector))

    def apply(self, model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        """One call of a model that returns logits: those, and which of the images are detected."""
        with frozen(model), torch.no_grad():
            features, logits = Tap(model, Reading(), self.layers)(x)
            seen = Seen([self.detector.summarise(feature) for feature in features], logits)
            scores = scored(self.detector, _on(x.device, self.state), seen)
        return logits, scores > self.calibration.threshold

    def guarding(self, subject: Subject, sample: Tensor) -> Subject:
        """The model with this detector beside it. It shares the meter of `subject`."""
        state, guides = _on(subject.device, self.state), _on(subject.device, self.guides)
        tap = Tap(subject.module, subject.reading, self.layers)
        module = Guarded(tap, self.detector, state, guides, self.calibration)
        guarded = replace(subject, module=module, reading=Reading(), classes=subject.classes + 2)
        if not subject.random:
            # The detector may be random, or depend on its batch, where the model does not.
            before, scores = seeds.fingerprint(subject.device), guarded.scores(sample)
            find_dependence(guarded, sample, scores, seeds.fingerprint(subject.device) != before)
            subject.random = guarded.random
            subject.chunker.size = 1 if guarded.coupled else subject.chunker.size
        return guarded

    def save(self, path: str | os.PathLike[str]) -> None:
        about = {"method": self.method, "layers": self.layers, "model": self.model}
        header = _Header(**about, **asdict(self.calibration))  # type: ignore[arg-type]
        tensors = {
            f"{part}.{key}": value.detach().cpu().clone(memory_format=torch.contiguous_format)
            for part in ("state", "guides")
            for key, value in getattr(self, part).items()
        }
        metadata = {"epsball": json.dumps(header.content())}
        write_atomically(Path(path), safetensors.torch.save(tensors, metadata))


def _on(device: torch.device, tensors: State) -> State:
    return {key: value.to(device) for key, value in tensors.items()}


def load_fitted(path: Path, registry: Registry, method: object = None) -> FittedDetector:
    """`method` stands for the detector's class, where that is not registered."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = _Header.parse((file.metadata() or {}).get("epsball", "{}"), path)
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise EpsballError(f"Cannot read the detector {path}: {brief(error)}") from None
    spec, given = (method, None) if method else (header.method.name, header.method.given)
    name, detector = resolve_as(Detector, "detectors", spec, registry, given)  # type: ignore[type-abstract]
    state, guides = (
        {key.removeprefix(part): value for key, value in tensors.items() if key.startswith(part)}
        for part in ("state.", "guides.")
    )
    calibration = Calibration(header.threshold, header.spread, header.unit, header.images)
    return FittedDetector(name, detector, header.layers, state, guides, calibration, header.model)


def resolve_detector(spec: object, registry: Registry) -> tuple[str, Detector] | FittedDetector:
    if isinstance(spec, FittedDetector):
        return spec
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and spec.lower().endswith(SUFFIX)):
        return load_fitted(Path(spec).expanduser(), registry)
    return resolve_as(Detector, "detectors", spec, registry)  # type: ignore[type-abstract]
