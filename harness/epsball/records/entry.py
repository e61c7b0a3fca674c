"""A leaderboard entry: what one run found, with nothing of the machine's folders in it."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from epsball.errors import EpsballError
from epsball.limits import MIB, Limit
from epsball.records.files import Strict, Versioned
from epsball.records.run import (
    Accuracy,
    Cost,
    Environment,
    MethodRecord,
    ThreatRecord,
    Verdicts,
    check_figures,
)

FILE = Limit(MIB, "bytes in a leaderboard's record")


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("it must be one line of printable text")
    return text.strip()


def _web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", text) or not text.isprintable():
        raise ValueError("it must be an http:// or https:// address")
    return text


def _inside(text: str) -> str:
    parts = text.split("/")
    if re.search(r"^[-~]|[\\:]", text) or {"", ".", ".."} & set(parts) or not text.isprintable():
        raise ValueError("it must be a plain path inside the board's folder")
    return text


def _possible(cost: Cost) -> Cost:
    if not all(0 <= count < 2**63 for count in dict(cost).values()):
        raise ValueError("no run can have that cost")
    return cost


Line = Annotated[str, Field(max_length=120), AfterValidator(_one_line)]
Spec = Annotated[str, Field(max_length=500, pattern=r"^[^-\s]"), AfterValidator(_one_line)]
Address = Annotated[str, Field(max_length=500), AfterValidator(_web_address)]
Place = Annotated[str, Field(max_length=250), AfterValidator(_inside)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Size = Annotated[int, Field(ge=1, le=FILE.most)]
Spent = Annotated[Cost, AfterValidator(_possible)]


class BoardFile(Versioned):
    """A file that strangers submit, so it is small, and older versions of it stay readable."""

    MIGRATIONS: ClassVar[dict[int, dict[str, Any]]] = {}
    """For each older version, the fields that the next one added, with their values for it."""

    def save(self, path: Path) -> None:
        FILE.check(len(json.dumps(self.content(), indent=1)) + 1, path)
        super().save(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            if not path.is_file():
                raise EpsballError(f"There is no file {path}.")
            FILE.check(path.stat().st_size, path)
        except OSError as error:
            raise EpsballError(f"Cannot read {path}: {error.strerror}.") from None
        return super().load(path)

    @classmethod
    def parse(cls, text: bytes | str, path: Path) -> Self:
        FILE.check(len(text), path)
        return super().parse(cls._migrated(text) if cls.MIGRATIONS else text, path)

    @classmethod
    def _migrated(cls, text: bytes | str) -> bytes | str:
        try:
            content = json.loads(text)
            while (version := content["version"]) in cls.MIGRATIONS:
                content = cls.MIGRATIONS[version] | content | {"version": version + 1}
                text = json.dumps(content)
        except (ValueError, RecursionError, LookupError, TypeError):
            pass  # `Versioned.parse` says what is wrong with it.
        return text


class Source(Strict):
    """How to load the model. Paths start at the board's folder."""

    spec: Spec | None = None
    """A registered name, or `package.module:callable`; with `code`, just the callable."""
    code: Place | None = None
    runs_code: bool = False
    """For the pages to say so. Loading it decides for itself."""
    file: Place | None = None
    """The name of the file of weights, or with no `spec` of the whole model, if there is one."""
    kept: bool = False
    """Whether the board holds that file."""
    link: Address | None = None
    """Where that file can be downloaded."""
    recipe: Place | None = None
    weights_key: Line | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    output: Line | None = None
    threshold: float | None = None


class Guard(MethodRecord):
    """A fitted detector."""

    digest: Digest
    file: Place | None


class Listing(BoardFile):
    """What the entries of every kind of track hold."""

    name: Line
    method: Line | None = None
    architecture: Line | None = None
    extra_data: bool | None = None
    credit: Line | None = None
    link: Address | None = None
    track: str
    n: Size
    clean_accuracy: Accuracy
    robust_accuracy: Accuracy
    model: Source | None
    """None where the first version of the format did not say."""
    defenses: list[MethodRecord] = Field(default_factory=list)
    dataset: Spec | None
    """With the options that frame its images. None stands for the track's own."""
    random: bool
    seed: int
    flags: list[str]
    shard_size: int = Field(ge=1)
    environment: Environment
    weights_digest: Digest
    """SHA-256 of the parameters and buffers, whatever file they came from."""
    data_digest: Digest


class Entry(Listing):
    FORMAT = "epsball-entry"
    VERSION = 2
    MIGRATIONS: ClassVar = {1: {"model": None, "dataset": None, "inputs_digest": None}}

    threat: ThreatRecord
    detector: Guard | None = None
    suite: MethodRecord | None
    attacks: list[MethodRecord]
    certifiers: list[MethodRecord] = Field(default_factory=list)
    cost: Spent
    inputs_digest: Digest | None
    """SHA-256 of the adversarial inputs' bytes, in order."""
    evidence_digest: Digest | None = None
    """What the format's first version has in its place: that of the shards' digests, joined."""
    verdicts: Verdicts

    @property
    def certified_accuracy(self) -> float | None:
        return self.verdicts.count("c") / self.n if self.certifiers else None

    @property
    def survivors(self) -> list[int]:
        return [row for row, letter in enumerate(self.verdicts) if letter in "co"]

    @property
    def classifier(self) -> str:
        """The same for every run of one classifier, so that a new run keeps its challenges.

        A board gives one path to one content of code, so the path stands for the content.
        """
        return self._identity((self.model or Source()).code)

    @property
    def classifiers(self) -> list[str]:
        """What a stored challenge may call it. Some hold only the name of its code's file."""
        code = (self.model or Source()).code
        return [self._identity(code and PurePosixPath(code).name), self.classifier]

    def _identity(self, code: str | None) -> str:
        model = self.model or Source()
        guards = [str(step) for step in self.defenses], self.detector and self.detector.digest
        built = self.weights_digest, (model.spec, code), model.output, model.threshold
        return hashlib.sha256(json.dumps([*built, guards, self.dataset]).encode()).hexdigest()

    @model_validator(mode="after")
    def _figures_follow_from_verdicts(self) -> Self:
        check_figures(self.verdicts, self.n, self.clean_accuracy, self.robust_accuracy, self.random)
        if not (self.inputs_digest or self.evidence_digest):
            raise ValueError("it has no digest of its adversarial inputs")
        return self
