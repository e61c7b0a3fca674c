"""A training run's folder: its record, the state to resume from, and the best weights.

The record is the commit point. An epoch's state is written before the record that names it, and
the state before it is removed only afterwards, so a run that is killed always finds a whole pair.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import safetensors.torch
from pydantic import JsonValue, model_validator
from torch import Tensor

from epsball.errors import EpsballError, brief
from epsball.records.files import Strict, Versioned, check_version, file_digest, write_atomically
from epsball.records.terms import first_change

STATE_FORMAT = {"format": "epsball-training-state 1"}
WEIGHTS_FORMAT = {"format": "epsball-weights 1"}


class Epoch(Strict):
    """One row of a run's history. Accuracies are on the validation split."""

    epoch: int
    stage: int
    lr: float
    train_eps: float
    loss: float
    clean_accuracy: float
    robust_accuracy: float
    collapsed: bool
    passes: int
    seconds: float


class TrainingRecord(Versioned):
    FORMAT: ClassVar[str] = "epsball-training"
    VERSION: ClassVar[int] = 1

    model: str | None
    """What builds the architecture, or None for a module that was handed over."""
    mean: list[float] | None
    std: list[float] | None
    dataset: str | None
    settings: dict[str, JsonValue]
    """Everything that fixes the result, by its key in the recipe; then digests, as `the ...`."""
    code: str | None = None
    """A digest of the source of a model that is the user's own."""
    versions: dict[str, str]
    epochs: list[Epoch] = []  # noqa: RUF012
    best_epoch: int = 0
    state_digest: str = ""

    @model_validator(mode="after")
    def _best_is_an_epoch(self) -> Self:
        if not min(1, len(self.epochs)) <= self.best_epoch <= len(self.epochs):
            raise ValueError(f"best_epoch is not one of the {len(self.epochs)} epochs")
        return self


@dataclass(frozen=True)
class TrainingFolder:
    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "training.json"

    @property
    def weights_path(self) -> Path:
        return self.path / "best.safetensors"

    def read_record(self) -> TrainingRecord:
        if not self.record_path.is_file():
            raise EpsballError(f"{self.path} is not a training run: it has no training.json.")
        return TrainingRecord.load(self.record_path)

    def resume(self, fresh: TrainingRecord) -> TrainingRecord:
        """The stored record if there is one, and it is of the same run. Otherwise `fresh`."""
        if not self.record_path.exists():
            # A run that was killed in its first commit has left only weights files of its own.
            for pattern in ("best.safetensors", "state-*.safetensors", "epochs.csv", "epochs.png"):
                for path in filter(_is_foreign, self.path.glob(pattern)):
                    raise EpsballError(f"Training would replace {path}. Choose another folder.")
            return fresh
        stored = self.read_record()
        recoded = None not in (stored.code, fresh.code) and stored.code != fresh.code
        change = first_change(stored.settings, fresh.settings)
        if change := change or "the model's code differs" * recoded:
            raise EpsballError(
                f"{self.path} holds a run of another recipe: {change}. "
                "Undo the change to resume, or choose another folder."
            )
        return stored

    def read_state(self, record: TrainingRecord) -> dict[str, Tensor]:
        path = self._state_path(record)
        check_version(path, STATE_FORMAT)
        if file_digest(path) != record.state_digest:
            raise EpsballError(
                f"{path} does not match its digest in the record, so the run cannot go on. To keep "
                f"what it has learnt, start another with weights = the folder {self.path}."
            )
        try:
            return safetensors.torch.load(path.read_bytes())
        except safetensors.SafetensorError as error:
            raise EpsballError(f"{path} is damaged: {brief(error)}") from None

    def commit(
        self, record: TrainingRecord, state: Mapping[str, Tensor], best: Mapping[str, Tensor] | None
    ) -> None:
        """Stores the record's last epoch. `best` is given when that epoch is the best so far."""
        path = self._state_path(record)
        _write(path, state, STATE_FORMAT)
        if best is not None:
            _write(self.weights_path, best, WEIGHTS_FORMAT)
        record.state_digest = file_digest(path)
        record.save(self.record_path)
        for older in set(self.path.glob("state-*.safetensors")) - {path}:
            older.unlink()

    def _state_path(self, record: TrainingRecord) -> Path:
        return self.path / f"state-{len(record.epochs):04}.safetensors"


def _is_foreign(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return file.metadata() not in (STATE_FORMAT, WEIGHTS_FORMAT)
    except (OSError, safetensors.SafetensorError):
        return True


def _write(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    # Copied, since safetensors refuses tied weights and any layout but the plain one.
    plain = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(plain, metadata))
