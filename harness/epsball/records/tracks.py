"""A leaderboard's tracks, and the figures that it quotes from papers."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from epsball.options import number
from epsball.records.entry import Address, BoardFile, Digest, Line, Size, Spec
from epsball.records.files import Strict
from epsball.records.run import Accuracy, MethodRecord


class Track(Strict):
    """Fixed examples, and either a ball with the suite that searches it, or corruptions."""

    name: Annotated[str, Field(pattern="^[a-z0-9][a-z0-9-]{0,59}$")]
    title: Line
    dataset: Spec
    """A registered name, or a path from the board's folder."""
    n: Size
    data_digest: Digest | None = None
    """None where each model frames the images in its own way."""
    norm: Literal["Linf", "L2", "L1", "L0", "L0-pixels"] | None = None
    eps: Annotated[float, Field(gt=0), BeforeValidator(number)] | None = None
    suite: MethodRecord | None = None
    """Its options are the least that rank."""
    honest_loss: Accuracy = 0.005
    """The most accuracy that an honest run loses when its survivors are attacked again."""
    corruptions: Literal["generated", "published"] | None = None
    versions: dict[str, int] = Field(default_factory=dict)
    """Of the generated corruptions that are past their first."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {term is not None for term in (self.norm, self.eps, self.suite)}
        if given != {self.corruptions is None}:
            raise ValueError("a track has a norm, an eps and a suite, or else corruptions")
        return self


class Tracks(BoardFile):
    FORMAT = "epsball-tracks"
    VERSION = 1

    tracks: list[Track] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({track.name for track in self.tracks}) < len(self.tracks):
            raise ValueError("two tracks have the same name")
        return self


class Quote(Strict):
    track: str
    name: Line
    architecture: Line
    clean_accuracy: Accuracy
    robust_accuracy: Accuracy
    link: Address
    source: Line
    """Where the figures were read."""


class Quotes(BoardFile):
    FORMAT = "epsball-quotes"
    VERSION = 1

    quotes: list[Quote]
