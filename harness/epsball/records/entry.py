"""A leaderboard entry: what one run found, with nothing of the machine's folders in it."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from epsball.records.files import Versioned
from epsball.records.run import (
    Accuracy,
    Cost,
    Environment,
    MethodRecord,
    ThreatRecord,
    Verdicts,
    check_figures,
)


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("it must be one line of printable text")
    return text.strip()


def _web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", text) or not text.isprintable():
        raise ValueError("it must be an http:// or https:// address")
    return text


Line = Annotated[str, Field(max_length=120), AfterValidator(_one_line)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Entry(Versioned):
    FORMAT = "epsball-entry"
    VERSION = 1

    name: Line
    method: Line | None = None
    credit: Line | None = None
    link: Annotated[str, Field(max_length=500), AfterValidator(_web_address)] | None = None
    track: str
    threat: ThreatRecord
    n: int = Field(ge=1)
    clean_accuracy: Accuracy
    robust_accuracy: Accuracy
    random: bool
    suite: MethodRecord | None
    attacks: list[MethodRecord]
    seed: int
    shard_size: int = Field(ge=1)
    flags: list[str]
    cost: Cost
    environment: Environment
    weights_digest: Digest
    data_digest: Digest
    evidence_digest: Digest
    """SHA-256 of the shards' digests, joined in order."""
    verdicts: Verdicts

    @model_validator(mode="after")
    def _figures_follow_from_verdicts(self) -> Self:
        check_figures(self.verdicts, self.n, self.clean_accuracy, self.robust_accuracy, self.random)
        return self
