"""Settles what a run will do, from the user's arguments and the data set's defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from epsball import options
from epsball.errors import EpsballError
from epsball.evaluation.shard import Shard
from epsball.loading.methods import resolve_as, resolve_attack
from epsball.methods import Attack, Certifier, Dataset, Suite, VotingCertifier
from epsball.records.run import MethodRecord
from epsball.registry import Registry
from epsball.threat.ball import Threat
from epsball.threat.norms import LINF, named

DEFAULT_SUITE = "epsball/standard"
"""With its distribution, so that another plugin's claim to the name cannot stop a default run."""
SHARD_VALUES = 2**23
SHARD_SIZES = (1000, 500, 250, 100, 50, 20, 10, 5, 2, 1)

Certifiers = list[tuple[str, Certifier]]


@dataclass(frozen=True)
class _InTurn(Suite):
    """Each attack on the survivors of the one before."""

    version: ClassVar[int] = 1
    attacks: tuple[tuple[str, object], ...]

    def run(self, shard: Shard) -> None:
        for name, attack in self.attacks:
            assert isinstance(attack, Attack)
            shard.attack(attack, name, shrinking=len(self.attacks) == 1)

    def expected_passes(self, classes: int) -> float | None:
        each = [a.expected_passes(classes) for _, a in self.attacks if isinstance(a, Attack)]
        return None if None in each else sum(filter(None, each))


NO_ATTACKS = _InTurn(())
"""The suite of `certify`."""


@dataclass(frozen=True)
class Plan:
    name: str
    suite: Suite
    suite_record: MethodRecord | None
    attack_records: list[MethodRecord]
    certifiers: Certifiers = field(default_factory=list)
    fixed: bool = True
    """Whether the certifiers are asked about eps alone, and no larger radius."""

    @property
    def attacked(self) -> bool:
        return self.suite is not NO_ATTACKS

    @property
    def voter(self) -> tuple[str, VotingCertifier] | None:
        return voter_of(self.certifiers)


def make_plan(
    suite: object,
    attacks: object,
    certifiers: Certifiers,
    threat: Threat,
    registry: Registry,
    eps_given: bool,
) -> Plan:
    for name, certifier in certifiers:
        _check_norm(name, certifier, threat)
    if suite is not NO_ATTACKS:
        return replace(_attack_plan(suite, attacks, threat, registry), certifiers=certifiers)
    if not certifiers:
        raise EpsballError("Name a certifier.")
    return Plan("certify", NO_ATTACKS, None, [], certifiers, eps_given)


def resolve_certifiers(specs: object, registry: Registry) -> Certifiers:
    listed = [] if specs is None else _listed(specs)
    found = [resolve_as(Certifier, "certifiers", spec, registry) for spec in listed]  # type: ignore[type-abstract]
    if len(dict(found)) < len(found):
        raise EpsballError("A certifier is named twice.")
    if len(found) > 1 and (voter := voter_of(found)):
        raise EpsballError(
            f"'{voter[0]}' certifies another classifier than the model itself, so it cannot share "
            "a run with another certifier."
        )
    return found


def voter_of(certifiers: Certifiers) -> tuple[str, VotingCertifier] | None:
    return next(((name, c) for name, c in certifiers if isinstance(c, VotingCertifier)), None)


def _listed(specs: object) -> Sequence[object]:
    return specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]


def _attack_plan(suite: object, attacks: object, threat: Threat, registry: Registry) -> Plan:
    if attacks is None:
        spec = DEFAULT_SUITE if suite is None else suite
        name, chosen = resolve_as(Suite, "suites", spec, registry)  # type: ignore[type-abstract]
        _check_norm(name, chosen, threat)
        name = name.removeprefix("epsball/")
        record = MethodRecord(name=name, version=chosen.version, options=options.values(chosen))
        return Plan(name, chosen, record, [])
    if suite is not None:
        raise EpsballError("Give a suite or attacks, not both.")
    if not (specs := _listed(attacks)):
        raise EpsballError("The list of attacks is empty, so nothing would test the model.")
    resolved = [resolve_attack(spec, registry) for spec in specs]
    for name, attack in resolved:
        _check_norm(name, attack, threat)
    records = [MethodRecord(name=name, options=options.values(a)) for name, a in resolved]
    return Plan("attacks", _InTurn(tuple(resolved)), None, records)


def _check_norm(name: str, method: Attack | Certifier | Suite, threat: Threat) -> None:
    if threat.norm not in method.norms:
        raise EpsballError(f"'{name}' works in {', '.join(method.norms)}, not in {threat.norm}.")


def choose_threat(
    norm: str | None,
    eps: float | str | None,
    dataset: Dataset | None,
    certifiers: Sequence[tuple[str, Certifier]] = (),
    attacked: bool = True,
) -> Threat:
    usual = dataset.threats if dataset else ()
    chosen = named(norm) if norm is not None else usual[0].norm if usual else LINF
    for _, certifier in certifiers:
        if norm is None and chosen not in certifier.norms:
            chosen = named(certifier.norms[0])
    if eps is not None:
        return Threat(chosen, eps)
    for threat in usual:
        if threat.norm == chosen:
            return threat
    if not attacked and all(certifier.radii for _, certifier in certifiers):
        return Threat(chosen, 0)
    raise EpsballError(f"This data has no usual budget in {chosen}. Give eps, such as 8/255.")


def default_shard_size(values_an_image: int) -> int:
    return next((size for size in SHARD_SIZES if size * values_an_image <= SHARD_VALUES), 1)
