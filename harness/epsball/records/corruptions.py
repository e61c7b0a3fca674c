"""The record of a run on corrupted images, with each example's verdict in each cell."""

import base64
import zlib
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from epsball.records.files import Strict, Versioned
from epsball.records.run import Accuracy, DataRecord, Environment, MethodRecord, ModelRecord

RECORD_FILE = "corruption-record.json"
ALEXNET_ERRORS = {
    "gaussian-noise": 0.886428,
    "shot-noise": 0.894468,
    "impulse-noise": 0.922640,
    "defocus-blur": 0.819880,
    "glass-blur": 0.826268,
    "motion-blur": 0.785948,
    "zoom-blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic-transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg-compression": 0.606500,
}
"""On the published ImageNet-C, over the five severities (Hendrycks and Dietterich 2019)."""
COMMON = tuple(ALEXNET_ERRORS)
"""The corruptions that the benchmark averages over, in its order."""
MOST_VERDICTS = 2**28

Cell = tuple[str, int]
"""A corruption and a severity."""
CLEAN: Cell = "clean", 0
Marks = NDArray[np.bool_]
"""Whether each example is correct, as (cells, examples)."""


class Source(Strict):
    """Where the corrupted images came from. Figures compare only under equal sources."""

    kind: Literal["generated", "published"]
    corruptions: list[MethodRecord] = Field(min_length=1)
    """Generated ones have a version, and their options."""
    severities: list[Annotated[int, Field(ge=1, le=5)]] = Field(min_length=1)
    digests: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each published array; or, for a corruption's folder, of the files read."""
    imagenet: bool = False
    """Whether the published files are those of ImageNet-C, which mCE is defined on."""

    @property
    def cells(self) -> list[Cell]:
        return [(c.name, severity) for c in self.corruptions for severity in self.severities]

    @property
    def complete(self) -> bool:
        """Whether it is the whole benchmark: the 15 corruptions as they come, at 5 severities."""
        whole = [(name, severity) for name in COMMON for severity in range(1, 6)]
        return sorted(self.cells) == sorted(whole) and not any(c.given for c in self.corruptions)


class Outcome(Strict):
    """One model's verdicts."""

    name: str
    model: ModelRecord
    environment: Environment
    flags: list[str]
    clean_accuracy: Accuracy | None
    """None for published files that were read without the clean images."""
    corruption_accuracy: Accuracy
    """The mean over the corrupted cells."""
    verdicts: str
    """Base64 of zlib of one bit a cell, example after example, each padded to whole bytes."""

    @classmethod
    def of(cls, marks: Marks, clean: bool, **about: object) -> Self:
        packed = base64.b64encode(zlib.compress(np.packbits(marks.T, 1).tobytes(), 9)).decode()
        return cls.model_validate(about | _figures(marks, clean) | {"verdicts": packed})


class CorruptionRecord(Versioned):
    FORMAT = "epsball-corruptions"
    VERSION = 1

    data: DataRecord
    """The clean examples; without them, the first published cell."""
    clean: bool
    source: Source
    defenses: list[MethodRecord]
    seed: int
    shard_size: int = Field(ge=1)
    outcomes: list[Outcome] = Field(min_length=1)

    @property
    def cells(self) -> list[Cell]:
        """The rows of `marks`: the clean images if there are any, then the corrupted ones."""
        return [CLEAN] * self.clean + self.source.cells

    def marks(self, place: int = 0) -> Marks:
        """The verdicts of the model at `place`."""
        cells, n = len(self.cells), self.data.n
        size, unpacker = n * -(-cells // 8), zlib.decompressobj()
        try:
            raw = unpacker.decompress(base64.b64decode(self.outcomes[place].verdicts), size + 1)
        except zlib.error as error:
            raise ValueError(f"the verdicts cannot be unpacked ({error})") from None
        if len(raw) != size or not unpacker.eof:
            raise ValueError(f"the verdicts are not those of {n} examples in {cells} cells")
        return np.unpackbits(np.frombuffer(raw, np.uint8).reshape(n, -1), 1, cells).T.astype(bool)

    def alone(self, place: int) -> Self:
        """The record that the model at `place` would have had by itself."""
        return self.model_copy(update={"outcomes": [self.outcomes[place]]})

    @model_validator(mode="after")
    def _figures_follow_from_verdicts(self) -> Self:
        if len(set(self.cells)) < len(self.cells):
            raise ValueError("a cell is listed twice")
        if len(self.cells) * self.data.n > MOST_VERDICTS:
            raise ValueError(f"a model has more than {MOST_VERDICTS:,} verdicts")
        for place, outcome in enumerate(self.outcomes):
            figures = _figures(self.marks(place), self.clean)
            if outcome.model_dump(include=set(figures)) != figures:
                raise ValueError("the accuracies do not follow from the verdicts")
        return self


def _figures(marks: Marks, clean: bool) -> dict[str, float | None]:
    return {
        "clean_accuracy": float(marks[0].mean()) if clean else None,
        "corruption_accuracy": float(marks[int(clean) :].mean()),
    }
