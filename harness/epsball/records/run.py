"""The record of one evaluation: `record.json` in a run folder."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from epsball.options import written
from epsball.records.files import Strict, Versioned

VERDICT_NAMES = "misclassified", "broken", "certified", "open"
VERDICT_LETTERS = "".join(name[0] for name in VERDICT_NAMES)

Accuracy = Annotated[float, Field(ge=0, le=1)]
Verdicts = Annotated[str, Field(pattern=f"^[{VERDICT_LETTERS}]+$")]
"""One letter an example."""
TargetRecord = int | Literal["random", "least-likely", "given"] | None
OptionValues = dict[str, bool | int | float | str | None]


def check_figures(
    verdicts: str, n: int, clean: float, robust: float | None, random: bool, attacked: bool = True
) -> None:
    """A random model's accuracies are mean chances, so its verdicts do not fix them."""
    if len(verdicts) != n:
        raise ValueError(f"there are {len(verdicts)} verdicts for {n} examples")
    standing = verdicts.count("c") + attacked * verdicts.count("o")
    follow = (n - verdicts.count("m")) / n == clean and robust in (None, standing / n)
    if not random and not follow:
        raise ValueError("the accuracies do not follow from the verdicts")


class ModelRecord(Strict):
    name: str
    """A label to show. It holds no folder."""
    spec: str | None = None
    """What loads the model again; None if it was handed over as an object."""
    weights: str | None = None
    weights_key: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    output: str | None = None
    threshold: float | None = None
    digest: str
    """SHA-256 of the parameters and buffers."""
    classes: int
    random: bool = False
    vote: str | None = None
    """The certifier whose vote over the model was evaluated, in place of the model itself."""


class DataRecord(Strict):
    name: str | None
    """The registered data set; None for the user's own data, which the shards then hold."""
    n: int = Field(ge=1)
    shape: list[int]
    digest: str
    """SHA-256 of the images and labels, as they were evaluated."""


class ThreatRecord(Strict):
    norm: str
    """A norm, or a prop with its options."""
    eps: float = Field(ge=0)


class MethodRecord(Strict):
    name: str
    version: int | None = None
    options: OptionValues = Field(default_factory=dict)

    @property
    def given(self) -> dict[str, object]:
        """The options that make the method again."""
        return {key: value for key, value in self.options.items() if value is not None}

    def __str__(self) -> str:
        spec = written(self.name, self.options)
        return spec if self.version is None else f"{spec} (v{self.version})"


class CertifierRecord(MethodRecord):
    failure_probability: float = Field(default=0, ge=0, le=1)
    """The chance that it gave one example a false certificate."""
    radii: bool = False
    """Whether it gave a radius for each example."""
    unsupported: str | None = None
    """Why it could not bound the model."""


class DetectionRecord(MethodRecord):
    """A detector, and how it did against PGD that ignores it."""

    layers: list[str]
    digest: str | None
    """SHA-256 of the run's `detector.safetensors`."""
    false_alarm_rate: Accuracy
    """On the clean test examples."""
    attacks: int
    """How many of those attacks fooled the classifier. With none, there are no further figures."""
    detection_rate: Accuracy | None = None
    auroc: Accuracy | None = None
    roc: list[tuple[Accuracy, Accuracy]] = Field(default_factory=list)
    """Pairs of false-alarm rate and detection rate."""


class Environment(Strict):
    device: str
    threads: int
    batch_size: int
    versions: dict[str, str]


class Stage(Strict):
    name: str
    breaks: int = 0
    certified: int = 0
    forward: int = 0
    backward: int = 0
    referee: int = 0
    """How many of the forward passes were the referee's."""
    seconds: float = 0


class Cost(Strict):
    forward: int
    backward: int
    surrogate: int = 0
    """Passes through other models than the evaluated one. `passes` leaves them out."""
    seconds: float
    """Summed over the workers, and over the times that the run was started."""

    @property
    def passes(self) -> int:
        return self.forward + self.backward


class QueryRecord(Strict):
    total: int
    """What the attacks spent on all the examples."""
    median: int | None
    """What a break took."""
    curve: list[tuple[int, Accuracy]]
    """Pairs of queries an example, and the success rate by then."""


class SuccessRecord(Strict):
    examples: int = Field(ge=0)
    """Those that are correct when clean, and not of their target's class."""
    rate: Accuracy
    """The share of them that were broken."""
    control_rate: Accuracy | None = None
    """The same for a random artwork, under a prop."""
    median_distance: float | None = None
    """For a minimum-norm attack that ran alone and broke half of them."""
    queries: QueryRecord | None = None
    """Where every attack had scores or labels only."""


class CurvePoint(Strict):
    eps: float = Field(gt=0)
    robust_accuracy: Accuracy
    certified_accuracy: Accuracy | None


class RunRecord(Versioned):
    FORMAT = "epsball-run"
    VERSION = 1

    model: ModelRecord
    data: DataRecord
    threat: ThreatRecord
    target: TargetRecord = None
    suite: MethodRecord | None
    attacks: list[MethodRecord]
    """The attacks that ran in place of a suite."""
    certifiers: list[CertifierRecord] = Field(default_factory=list)
    defenses: list[MethodRecord] = Field(default_factory=list)
    """The transformations in front of the model, in the order that they act."""
    detection: DetectionRecord | None = None
    seed: int
    shard_size: int = Field(ge=1)
    environment: Environment
    clean_accuracy: Accuracy
    robust_accuracy: Accuracy | None
    """None for a targeted run. Where no attack ran, only certified examples count."""
    naive_accuracy: Accuracy | None = None
    """Under PGD that ignores the detector, or else the transformations. It is too high."""
    success: SuccessRecord | None = None
    certified_accuracy: Accuracy | None = None
    """None unless a certifier supports the model."""
    curve: list[CurvePoint] = Field(default_factory=list)
    """From `curve`, whose other figures are those of its largest budget."""
    flags: list[str]
    notes: list[str]
    cost: Cost
    stages: list[Stage]
    convergence: list[tuple[int, int]]
    """Pairs of passes spent on attacks, and breaks found by then."""
    verdicts: Verdicts
    shards: list[str]
    """The SHA-256 of each shard's file."""

    @property
    def attacked(self) -> bool:
        return self.suite is not None or bool(self.attacks)

    @model_validator(mode="after")
    def _figures_follow_from_verdicts(self) -> Self:
        n, figures = self.data.n, (self.clean_accuracy, self.robust_accuracy)
        check_figures(self.verdicts, n, *figures, self.model.random, self.attacked)
        targeted, success = self.target is not None, self.success
        if targeted != (self.robust_accuracy is None) or (targeted and not success):
            raise ValueError("a run has a robust accuracy, or else a target and a success rate")
        breaks = self.verdicts.count("b")
        exact = targeted and not self.model.random
        if exact and success and success.rate != breaks / max(1, success.examples):
            raise ValueError("the success rate does not follow from the verdicts")
        if self.certified_accuracy not in (None, self.verdicts.count("c") / n):
            raise ValueError("the certified accuracy does not follow from the verdicts")
        return self
