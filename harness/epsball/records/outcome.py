"""What one finished shard adds to a run's record: `outcomes/00000.json` in a run folder."""

from pydantic import ConfigDict, Field

from epsball.records.files import Strict, Versioned
from epsball.records.run import CertifierRecord, Cost, Environment, Stage, Verdicts


class Unbounded(Strict):
    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")


class Tally(Unbounded):
    """Over the examples that are correct when clean, and that the goal applies to."""

    successes: float
    control: float | None
    distances: list[float]
    queries: int
    most_queries: int
    queries_to_break: list[int]


class Alarms(Unbounded):
    """A detector's scores, less its threshold."""

    clean: list[float]
    noisy: list[float]
    attacked: list[float]


class Outcome(Versioned):
    """Its figures are sums over the shard. Its cost is all that its worker spent since its last."""

    FORMAT = "epsball-outcome"
    VERSION = 1
    model_config = Unbounded.model_config

    seal: str = ""
    """Ties it to the run's terms, to its place, and to its own figures."""
    evidence: str = ""
    """The SHA-256 of the shard's tensors."""
    prepared: str
    """Identifies any artwork and fitted detector, which all shards must share."""
    code: str

    verdicts: Verdicts
    clean: float
    robust: float
    naive: float | None
    curve: list[tuple[float, float]] = Field(default_factory=list)
    """At each budget, how many examples are robust and how many certified."""
    tally: Tally
    alarms: Alarms | None
    convergence: list[tuple[int, int]]
    late_breaks: int

    certifiers: list[CertifierRecord]
    flags: dict[str, str]
    notes: dict[str, str]
    stages: list[Stage]
    cost: Cost
    environment: Environment
