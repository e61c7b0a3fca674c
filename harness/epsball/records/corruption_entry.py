"""A leaderboard entry on a track of corruptions."""

from typing import Self

from pydantic import model_validator

from epsball.records.corruptions import CorruptionRecord, Outcome, Source
from epsball.records.entry import Entry, Listing
from epsball.records.run import DataRecord, ModelRecord


class CorruptionEntry(Listing):
    """Its `robust_accuracy` is the mean over the corrupted images."""

    FORMAT = "epsball-corruption-entry"
    VERSION = 1

    source: Source
    verdicts: str
    """Packed as in the run's record."""

    def record(self) -> CorruptionRecord:
        """As much of the run's record as it takes to read the verdicts and compute them again."""
        model = ModelRecord(name=self.name, digest=self.weights_digest, classes=0)
        outcome = Outcome(
            model=model,
            corruption_accuracy=self.robust_accuracy,
            **self.model_dump(include=Outcome.model_fields.keys() - {"model"}),
        )
        return CorruptionRecord(
            data=DataRecord(name=self.dataset, n=self.n, shape=[], digest=self.data_digest),
            clean=True,
            outcomes=[outcome],
            **self.model_dump(include={"source", "defenses", "seed", "shard_size"}),
        )

    @model_validator(mode="after")
    def _figures_follow_from_verdicts(self) -> Self:
        self.record()
        return self


AnyEntry = Entry | CorruptionEntry
