"""A run folder: the record, and one safetensors file of evidence for each shard."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from epsball.errors import EpsballError, brief
from epsball.records.files import file_digest, write_atomically
from epsball.records.run import RunRecord

SHARD_FORMAT = {"format": "epsball-shard 1"}
"""One key, since safetensors writes several in no fixed order and the file is hashed."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "record.json"

    @property
    def detector_path(self) -> Path:
        return self.path / "detector.safetensors"

    def shard_path(self, number: int) -> Path:
        return self.path / "shards" / f"{number:05}.safetensors"

    def claim(self) -> None:
        """Makes sure, before any work, that a run can be stored here without losing another."""
        if self.record_path.exists():
            raise EpsballError(f"{self.path} already holds a run. Choose another folder.")
        try:
            self.shard_path(0).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EpsballError(f"Cannot write to {self.path}: {error.strerror}.") from None

    def read_record(self) -> RunRecord:
        if not self.record_path.is_file():
            raise EpsballError(f"{self.path} is not a finished run: it has no record.json.")
        return RunRecord.load(self.record_path)

    def write_shard(self, number: int, tensors: dict[str, Tensor]) -> str:
        """Stores a shard and returns its digest."""
        content = safetensors.torch.save(tensors, SHARD_FORMAT)
        write_atomically(self.shard_path(number), content)
        return hashlib.sha256(content).hexdigest()

    def read_shards(self, record: RunRecord) -> list[dict[str, Tensor]]:
        """Every shard, once its digest and its shapes are seen to match the record."""
        n, size = record.data.n, record.shard_size
        if len(record.shards) != -(-n // size):
            raise EpsballError(f"{self.record_path} lists the wrong number of shards.")
        shapes = {"adversarial": record.data.shape, "distance": []}
        if record.data.name is None:
            shapes |= {"x": record.data.shape, "y": []}
        if record.certified_accuracy is not None:
            shapes |= {"radius": []}
        if record.target is not None:
            shapes |= {"target": []}
        shards = []
        for number, digest in enumerate(record.shards):
            path, rows = self.shard_path(number), min(size, n - number * size)
            if file_digest(path) != digest:
                raise EpsballError(f"{path} does not match its digest in the record.")
            shard = self.read_shard(number)
            if any(k not in shard or list(shard[k].shape) != [rows, *shapes[k]] for k in shapes):
                raise EpsballError(f"{path} does not hold the inputs that the record lists.")
            shards.append(shard)
        return shards

    def read_shard(self, number: int) -> dict[str, Tensor]:
        """A shard's tensors, mapped from the file rather than read into memory."""
        path = self.shard_path(number)
        try:
            return safetensors.torch.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise EpsballError(f"{path} is damaged: {brief(error)}") from None
