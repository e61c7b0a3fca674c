"""A run folder: the terms, each finished shard's evidence and outcome, and at last the record."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor

from epsball.errors import EpsballError, brief
from epsball.records.files import check_version, file_digest, write_atomically
from epsball.records.run import RunRecord

Evidence = dict[str, Tensor]
SHARD_FORMAT = {"format": "epsball-shard 1"}
"""One key, since safetensors writes several in no fixed order and the file is hashed."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "record.json"

    @property
    def terms_path(self) -> Path:
        return self.path / "terms.json"

    @property
    def detector_path(self) -> Path:
        return self.path / "detector.safetensors"

    def shard_path(self, number: int) -> Path:
        return self.path / "shards" / f"{number:05}.safetensors"

    def outcome_path(self, number: int) -> Path:
        return self.path / "outcomes" / f"{number:05}.json"

    def finished_shards(self) -> list[int]:
        stems = (path.stem for path in self.outcome_path(0).parent.glob("*.json"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read_record(self) -> RunRecord:
        if not self.record_path.is_file():
            raise EpsballError(f"{self.path} is not a finished run: it has no record.json.")
        return RunRecord.load(self.record_path)

    def write_shard(self, number: int, tensors: Evidence) -> str:
        """Stores a shard and returns its digest."""
        content = safetensors.torch.save(tensors, SHARD_FORMAT)
        write_atomically(self.shard_path(number), content)
        return hashlib.sha256(content).hexdigest()

    def read_shards(self, record: RunRecord) -> list[Evidence]:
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

    def read_shard(self, number: int) -> Evidence:
        """A shard's tensors, mapped from the file rather than read into memory."""
        path = self.shard_path(number)
        check_version(path, SHARD_FORMAT)
        try:
            return safetensors.torch.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise EpsballError(f"{path} is damaged: {brief(error)}") from None
