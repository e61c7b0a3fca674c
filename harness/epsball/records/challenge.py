"""What attacks did to a board's entries: challenges, and trials that rank the attacks."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from epsball.records.entry import Address, BoardFile, Digest, Line, Place, Size, Spec, Spent
from epsball.records.files import Strict
from epsball.records.run import Verdicts


class Claim(Strict):
    """Whose breaks they are."""

    attack: Spec
    credit: Line | None = None
    link: Address | None = None
    seed: int | None = None
    cost: Spent | None = None


class Challenge(Claim, BoardFile):
    """Breaks of an entry's survivors. The inputs are in a safetensors file of the same stem."""

    FORMAT = "epsball-challenge"
    VERSION = 1

    classifier: Digest
    """It counts against every entry of its track with this `Entry.classifier`."""
    inputs_digest: Digest
    examples: list[Annotated[int, Field(ge=0)]] = Field(min_length=1)
    chances: list[Annotated[float, Field(ge=0, le=0.5)]] | None = None
    """For a random model, each input's chance of leaving it correct."""

    @model_validator(mode="after")
    def _one_input_an_example(self) -> Self:
        if self.examples != sorted(set(self.examples)):
            raise ValueError("the examples must be in order, with none twice")
        if self.chances is not None and len(self.chances) != len(self.examples):
            raise ValueError("there must be one chance for each example")
        return self


class Outcome(Strict):
    cost: Spent
    verdicts: Verdicts


class Trial(Strict):
    attack: Spec
    access: Line
    device: Line
    outcomes: list[Outcome]
    """One for each model."""


class Trials(BoardFile):
    """Attacks on the first `n` examples of a track, each against the same models."""

    FORMAT = "epsball-trials"
    VERSION = 1

    n: Size
    seed: int
    models: dict[Place, Digest] = Field(min_length=1)
    """Each entry's file, and its `Entry.classifier`."""
    trials: list[Trial]

    @model_validator(mode="after")
    def _every_attack_met_every_model(self) -> Self:
        for trial in self.trials:
            if [len(outcome.verdicts) for outcome in trial.outcomes] != [self.n] * len(self.models):
                raise ValueError(f"{trial.attack} lacks a verdict for some model or example")
        return self
