"""What `evaluate` and `certify` return."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from epsball.defending.fitted import FittedDetector
from epsball.errors import EpsballError
from epsball.evaluation.detection import plot_roc
from epsball.evaluation.pictures import save_pictures
from epsball.evaluation.referee import Verdict
from epsball.intervals import interval
from epsball.records.run import (
    VERDICT_LETTERS,
    VERDICT_NAMES,
    Cost,
    DetectionRecord,
    RunRecord,
    Stage,
)
from epsball.reporting.radii import plot_radii
from epsball.reporting.result import as_html
from epsball.threat.ball import Threat
from epsball.threat.props import build_threat

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """An evaluation's figures and evidence. Tensors are on the device that the data came from."""

    record: RunRecord
    folder: Path | None
    detector: FittedDetector | None
    _shards: list[dict[str, Tensor]]
    _device: torch.device

    @property
    def n(self) -> int:
        return self.record.data.n

    @property
    def threat(self) -> Threat:
        return build_threat(self.record.threat.norm, self.record.threat.eps)

    @property
    def clean_accuracy(self) -> float:
        return self.record.clean_accuracy

    @property
    def robust_accuracy(self) -> float | None:
        """None for a targeted run, whose failures say nothing of other classes."""
        return self.record.robust_accuracy

    @property
    def naive_accuracy(self) -> float | None:
        """Under PGD that ignores the defenses. It is for comparison, and is no robustness."""
        return self.record.naive_accuracy

    @property
    def detection(self) -> DetectionRecord | None:
        """The detector's false alarms, and how it did against PGD that ignores it."""
        return self.record.detection

    def plot_roc(self, path: str | os.PathLike[str]) -> None:
        """Draws the detector's ROC curve, as PNG, SVG or PDF."""
        if not (self.detection and self.detection.roc):
            raise EpsballError("This run has no detector, or no attack for it to detect.")
        plot_roc(self.record, Path(path))

    @property
    def success_rate(self) -> float | None:
        """The share broken, of the correct examples that are not of their target's class."""
        return self.record.success.rate if self.record.success else None

    @property
    def control_rate(self) -> float | None:
        """Under a prop, the success rate of a random artwork in the same poses."""
        return self.record.success.control_rate if self.record.success else None

    @property
    def success_by_queries(self) -> list[tuple[int, float]]:
        """For black-box attacks, pairs of queries an example and the success rate by then."""
        queries = self.record.success and self.record.success.queries
        return queries.curve if queries else []

    @property
    def certified_accuracy(self) -> float | None:
        """A proven lower bound on the robust accuracy; None if no certifier supports the model."""
        return self.record.certified_accuracy

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the robust accuracy, or of a targeted run's success rate."""
        if self.robust_accuracy is not None:
            return interval(self.robust_accuracy, self.n)
        assert self.record.success is not None
        return interval(self.record.success.rate, self.record.success.examples)

    @property
    def flags(self) -> list[str]:
        """Findings that bear on how far to trust the figure, each `code: message`."""
        return self.record.flags

    @property
    def notes(self) -> list[str]:
        return self.record.notes

    @property
    def cost(self) -> Cost:
        return self.record.cost

    @property
    def stages(self) -> list[Stage]:
        return self.record.stages

    @cached_property
    def verdicts(self) -> Tensor:
        """Each example's `Verdict`."""
        codes = [VERDICT_LETTERS.index(letter) for letter in self.record.verdicts]
        return torch.tensor(codes, dtype=torch.uint8, device=self._device)

    @property
    def broken(self) -> Tensor:
        return self.verdicts == Verdict.BROKEN

    @property
    def robust(self) -> Tensor:
        """Correct and unbroken. In a targeted run that says nothing of other classes."""
        return self.certified | ((self.verdicts == Verdict.OPEN) & self.record.attacked)

    @property
    def certified(self) -> Tensor:
        return self.verdicts == Verdict.CERTIFIED

    @cached_property
    def radius(self) -> Tensor | None:
        """Each example's certified radius, 0 where it has none; None if no radii were given."""
        return self._joined("radius") if any(c.radii for c in self.record.certifiers) else None

    def plot_radii(self, path: str | os.PathLike[str]) -> None:
        """Draws certified accuracy against radius, as PNG, SVG or PDF."""
        if self.radius is None:
            raise EpsballError("No certifier of this run gave radii.")
        plot_radii(self.radius, self.record, Path(path))

    @cached_property
    def adversarial(self) -> Tensor:
        """Like the images: each break, or the clean image where none was found."""
        return self._joined("adversarial")

    @cached_property
    def labels(self) -> Tensor | None:
        """Each example's true class. Some stored runs do not hold them."""
        return self._joined("y") if "y" in self._shards[0] else None

    def adversarial_of(self, index: Tensor) -> Tensor:
        """The rows `index` of `adversarial`, without reading the others."""
        places = (divmod(row, self.record.shard_size) for row in index.tolist())
        rows = [self._shards[number]["adversarial"][place] for number, place in places]
        return torch.stack(rows).to(self._device)

    @cached_property
    def distance(self) -> Tensor:
        """The smallest checked perturbation: 0 if misclassified when clean, inf if none."""
        return self._joined("distance")

    @cached_property
    def target(self) -> Tensor | None:
        """Each example's target, in a targeted run."""
        return self._joined("target") if "target" in self._shards[0] else None

    @cached_property
    def queries(self) -> Tensor | None:
        """What each example cost, where every attack had scores or labels only."""
        return self._joined("queries") if "queries" in self._shards[0] else None

    @property
    def artwork(self) -> Tensor | None:
        """The patch or the texture, as (channels, height, width)."""
        artwork = self._shards[0].get("artwork")
        return None if artwork is None else artwork.to(self._device)

    def save_pictures(self, folder: str | os.PathLike[str]) -> None:
        """Writes the artwork, and `scenes.png` with some of its breaks."""
        if self.artwork is None:
            raise EpsballError("This run made no artwork.")
        first = self._shards[0]["adversarial"]
        scenes = first[self.broken[: len(first)].cpu()]
        save_pictures(Path(folder), self.threat.norm, self.artwork, scenes)

    def to_frame(self) -> pd.DataFrame:
        """One row an example: its label, predicted class, verdict and distance, and more."""
        import pandas as pd

        columns = {
            "label": self.labels,
            "predicted": self._joined("predicted") if "predicted" in self._shards[0] else None,
            "target": self.target,
            "verdict": self.verdicts,
            "robust": self.robust if self.record.target is None else None,
            "distance": self.distance,
            "radius": self.radius,
            "queries": self.queries,
        }
        frame = pd.DataFrame({k: c.cpu().numpy() for k, c in columns.items() if c is not None})
        frame["verdict"] = pd.Categorical.from_codes(frame["verdict"], pd.Index(VERDICT_NAMES))
        return frame.rename_axis("example")

    def _repr_html_(self) -> str:
        return as_html(self)

    def _joined(self, name: str) -> Tensor:
        return torch.cat([shard[name] for shard in self._shards]).to(self._device)

    def __repr__(self) -> str:
        flags = "".join(f"\n  {flag}" for flag in self.flags)
        figures = {
            "clean": self.clean_accuracy,
            "robust": self.robust_accuracy if self.record.attacked else None,
            "reached the target": None if self.record.target is None else self.success_rate,
            "certified": self.certified_accuracy,
        }
        shown = ", ".join(f"{f:.2%} {name}" for name, f in figures.items() if f is not None)
        return f"<Result: {shown} at {self.threat} on {self.n} examples{flags}>"
