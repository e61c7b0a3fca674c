"""Settles what a run will do, from the user's arguments and the data set's defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from epsball import options
from epsball.defending.guard import Undetected
from epsball.errors import EpsballError
from epsball.evaluation.ladder import Ladder
from epsball.evaluation.preparation import Preparation
from epsball.evaluation.shard import Shard
from epsball.loading.methods import check_fit, resolve_as, resolve_attack
from epsball.methods import Attack, Certifier, Dataset, Suite, VotingCertifier
from epsball.records.run import MethodRecord
from epsball.registry import Registry
from epsball.threat.ball import Threat
from epsball.threat.norms import LINF, NORMS
from epsball.threat.props import build_threat, measure_of

DEFAULT_SUITE = "epsball/standard"
"""With its distribution, so that another plugin's claim to the name cannot stop a default run."""
EIGHTHS = (1, 2, 4, 6, 7, 8, 9, 10, 12, 16)
"""A curve's usual budgets, in eighths of the one at its centre."""
MOST_BUDGETS = 200

Attacks = list[tuple[str, Attack]]
Certifiers = list[tuple[str, Certifier]]


class _InTurn(Suite):
    """Each attack on the survivors of the one before."""

    version: ClassVar[int] = 1

    def __init__(self, attacks: Attacks) -> None:
        self.attacks = attacks

    def prepare(self, preparation: Preparation) -> Suite:
        prepared = []
        for name, attack in self.attacks:
            with preparation.stage(name):
                prepared.append((name, preparation.attack(attack)))
        return _InTurn(prepared)

    def run(self, shard: Shard) -> None:
        for name, attack in self.attacks:
            shard.attack(attack, name, shrinking=len(self.attacks) == 1)

    def sweep(self, ladder: Ladder) -> bool:
        if shrinks := len(self.attacks) == 1 and self.attacks[0][1].minimum_norm:
            self.run(ladder.shard)
        return shrinks

    def expected_passes(self, classes: int) -> float | None:
        each = [attack.expected_passes(classes) for _, attack in self.attacks]
        return None if None in each else sum(filter(None, each))


class _NoAttacks(_InTurn):
    def __reduce__(self) -> str:
        return "NO_ATTACKS"  # So that it is the same object in a worker.


NO_ATTACKS = _NoAttacks([])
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
    guarded: bool = False
    """Whether there is a detector to evade."""
    budgets: tuple[float, ...] = ()
    """Those of a curve, in rising order."""

    @property
    def attacks(self) -> Attacks:
        """Those that run in place of a suite."""
        return self.suite.attacks if isinstance(self.suite, _InTurn) else []

    @property
    def attacked(self) -> bool:
        return self.suite is not NO_ATTACKS

    @property
    def access(self) -> set[str]:
        """What its methods need of the model."""
        if isinstance(self.suite, _InTurn) and not (self.certifiers or self.guarded):
            return {attack.access for _, attack in self.suite.attacks}
        return {"gradients"}

    @property
    def shrinks(self) -> bool:
        """Whether it is one minimum-norm attack, which then goes on after its first break."""
        return len(self.attacks) == 1 and self.attacks[0][1].minimum_norm

    @property
    def voter(self) -> tuple[str, VotingCertifier] | None:
        return voter_of(self.certifiers)


def make_plan(
    suite: object,
    attacks: Attacks,
    certifiers: Certifiers,
    threat: Threat,
    goal: str,
    registry: Registry,
    eps_given: bool,
) -> Plan:
    methods: list[tuple[str, Attack | Certifier]] = [*certifiers, *attacks]
    for name, method in methods:
        check_fit(name, method, threat.norm, goal)
    if attacks:
        if suite is not None:
            raise EpsballError("Give a suite or attacks, not both.")
        records = [MethodRecord(name=name, options=options.values(a)) for name, a in attacks]
        return Plan("attacks", _InTurn(attacks), None, records, certifiers)
    if suite is not NO_ATTACKS:
        spec = DEFAULT_SUITE if suite is None else suite
        name, chosen = resolve_as(Suite, "suites", spec, registry)  # type: ignore[type-abstract]
        name = name.removeprefix("epsball/")
        check_fit(name, chosen, threat.norm, goal)
        record = MethodRecord(name=name, version=chosen.version, options=options.values(chosen))
        return Plan(name, chosen, record, [], certifiers)
    if not certifiers:
        raise EpsballError("Name a certifier.")
    return Plan("certify", NO_ATTACKS, None, [], certifiers, eps_given)


def evader(suite: Suite, registry: Registry) -> Suite:
    """What searches past a detector: the run's own methods where they can, or the default suite."""
    if isinstance(suite, _InTurn):
        if able := [pair for pair in suite.attacks if Undetected.name in pair[1].goals]:
            return _InTurn(able)
    elif Undetected.name in suite.goals:
        return suite
    return resolve_as(Suite, "suites", DEFAULT_SUITE, registry)[1]  # type: ignore[type-abstract]


def resolve_attacks(specs: object, registry: Registry) -> Attacks:
    if specs is not None and not listed(specs):
        raise EpsballError("The list of attacks is empty, so nothing would test the model.")
    return [resolve_attack(spec, registry) for spec in listed(specs)]


def resolve_certifiers(specs: object, registry: Registry) -> Certifiers:
    found = [resolve_as(Certifier, "certifiers", spec, registry) for spec in listed(specs)]  # type: ignore[type-abstract]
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


def listed(specs: object) -> Sequence[object]:
    if specs is None:
        return []
    return specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]


def choose_threat(
    norm: str | None,
    eps: float | str | None,
    dataset: Dataset | None,
    certifiers: Sequence[tuple[str, Certifier]] = (),
    attacks: Sequence[tuple[str, Attack]] = (),
    attacked: bool = True,
) -> Threat:
    usual = dataset.threats if dataset else ()
    if norm is None:
        norm = usual[0].norm if usual else LINF
        # An eps that was meant for the usual norm must not pass for a budget in another.
        free = [a for _, a in attacks if eps is None or not set(a.norms) & set(NORMS)]
        familiar = eps is not None and bool(usual) and _same_number(eps, usual[0].eps)
        choosers: list[Attack | Certifier] = [*free, *(c for _, c in certifiers if not familiar)]
        for method in choosers:
            norm = norm if norm in method.norms else method.norms[0]
    for threat in usual:
        if eps is None and threat.norm == measure_of(norm):
            return threat
    if eps is None and not attacked and all(certifier.radii for _, certifier in certifiers):
        eps = 0
    return build_threat(norm, eps)


def choose_budgets(threat: Threat, given: Sequence[float | str]) -> tuple[float, ...]:
    """A curve's budgets above zero: those `given`, or else ten around the threat's."""
    if threat.norm not in NORMS:
        raise EpsballError(f"A curve needs a norm, not {threat.norm}.")
    if len(given) > MOST_BUDGETS:
        raise EpsballError(f"A curve has at most {MOST_BUDGETS} budgets, not {len(given):,}.")
    budgets = [Threat(threat.norm, eps).eps for eps in given]
    if len(given) < 2:
        budgets = [options.number(options.fraction(threat.eps * k / 8)) for k in EIGHTHS]
        budgets[EIGHTHS.index(8)] = threat.eps
        budgets = [min(eps, 1) if threat.norm == LINF else eps for eps in budgets]
        budgets = [eps if threat.norm.order else float(round(eps)) for eps in budgets]
    if not any(budgets):
        raise EpsballError("A curve needs a budget above 0.")
    return tuple(sorted(set(budgets) - {0}))


def _same_number(given: float | str, usual: float) -> bool:
    try:
        return options.number(given) == usual
    except ValueError:
        return False  # `Threat` words the error.
