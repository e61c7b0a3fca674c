"""What `evaluate` and `certify` return."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from epsball.errors import EpsballError
from epsball.evaluation.radii import plot_radii
from epsball.evaluation.referee import Verdict
from epsball.intervals import interval
from epsball.records.run import VERDICT_LETTERS, Cost, RunRecord, Stage
from epsball.threat.ball import Threat


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """An evaluation's figures and evidence. Tensors are on the device that the data came from."""

    record: RunRecord
    folder: Path | None
    _shards: list[dict[str, Tensor]]
    _device: torch.device

    @property
    def n(self) -> int:
        return self.record.data.n

    @property
    def threat(self) -> Threat:
        return Threat(self.record.threat.norm, self.record.threat.eps)

    @property
    def clean_accuracy(self) -> float:
        return self.record.clean_accuracy

    @property
    def robust_accuracy(self) -> float:
        return self.record.robust_accuracy

    @property
    def certified_accuracy(self) -> float | None:
        """A proven lower bound on the robust accuracy; None if no certifier supports the model."""
        return self.record.certified_accuracy

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the robust accuracy, for images drawn like these."""
        return interval(self.robust_accuracy, self.n)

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
    def robust(self) -> Tensor:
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
    def distance(self) -> Tensor:
        """The smallest checked perturbation: 0 if misclassified when clean, inf if none."""
        return self._joined("distance")

    def _joined(self, name: str) -> Tensor:
        return torch.cat([shard[name] for shard in self._shards]).to(self._device)

    def __repr__(self) -> str:
        flags = "".join(f"\n  {flag}" for flag in self.flags)
        figures = {
            "clean": self.clean_accuracy,
            "robust": self.robust_accuracy if self.record.attacked else None,
            "certified": self.certified_accuracy,
        }
        shown = ", ".join(f"{f:.2%} {name}" for name, f in figures.items() if f is not None)
        return f"<Result: {shown} at {self.threat} on {self.n} examples{flags}>"
