"""Checks a certifier by setting it examples that are known to be broken."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.ascent import Steepest
from epsball.errors import PluginError
from epsball.evaluation.plan import resolve_certifiers
from epsball.evaluation.proving import Proofs, Provers
from epsball.evaluation.referee import Referee
from epsball.evaluation.search import Search
from epsball.evaluation.shard import Shard, blamed_on
from epsball.evaluation.task import Task
from epsball.goals import Untargeted
from epsball.methods import Attack, Certifier, VotingCertifier
from epsball.registry import Registry
from epsball.target.borrow import exact_arithmetic, frozen
from epsball.target.probe import examine
from epsball.target.subject import Subject
from epsball.testing.running import left_alone, with_run
from epsball.testing.strategies import Case
from epsball.testing.trials import Trial, cases_for
from epsball.threat.ball import Threat

HALVINGS = 20


def check_certifier(
    certifier: str | Certifier,
    *,
    norms: Sequence[str] | None = None,
    examples: int = 25,
    case: Case | None = None,
) -> None:
    """Raises `RuleBroken`, with the rule and a small `Case`, if the certifier breaks a rule.

    Each case is attacked, and eps is then shrunk until the nearest break only just fits. The
    certifier must not certify a broken example, nor give it a radius beyond its break. It must
    leave its inputs and the model alone, repeat under a seed, and support at least one case.
    A voting certifier's claims are for another classifier, so only the other rules are checked.

    Args:
        certifier: A registered name with any options, or a `Certifier`.
        norms: The norms to try; by default all that the certifier declares.
        examples: How many random cases to try, after a few fixed ones.
        case: The one case to try, from an earlier failure.
    """
    ((name, method),) = resolve_certifiers(certifier, Registry())
    supported: list[Case] = []
    outcome = partial(_proofs, name, method, supported)
    chosen = [case] if case else cases_for(name, method.norms, norms, examples, _fixed_cases)
    Trial("check_certifier", certifier, name, outcome).run(chosen)
    if not supported:
        raise AssertionError(f"'{name}' supports none of the cases, so nothing was checked.")


def _fixed_cases(norm: str) -> list[Case]:
    """A two-class linear model's nearest break is found exactly, so any excess shows."""
    threat = Threat(norm, 1)
    return [
        Case(threat, "grey", (1, 1, 4, 4), classes=2),
        Case(threat, shape=(5, 1, 4, 4), classes=10),
        Case(threat, "black and white", (3, 3, 5, 5), "conv"),
        Case(threat, "8-bit", (3, 1, 4, 4), "mlp", dtype=torch.float64),
        Case(Threat(norm, 0), "black"),
    ]


@dataclass(frozen=True)
class _Probe(Attack):
    """Climbs towards each of the likeliest wrong classes."""

    tuned = False

    def run(self, search: Search) -> None:
        others = search.runners_up(3)
        rows = torch.arange(len(search), device=others.device).repeat_interleave(others.shape[1])
        pairs, targets = search[rows], others.flatten()

        def loss(logits: Tensor, rows: Tensor) -> Tensor:
            return (logits.gather(1, targets[rows, None]) - logits.gather(1, pairs.y[rows, None]))[
                :, 0
            ]

        pairs.ascend(loss, pairs.x, Steepest(search.threat.eps / 2), 4)


def _proofs(name: str, certifier: Certifier, supported: list[Case], case: Case) -> list[Tensor]:
    module, x, y = case.build()
    with exact_arithmetic(x.device), seeds.forked(x.device, case.seed), frozen(module):
        subject = examine(module, x, y)
        attacked = Referee(subject, case.threat, x, Untargeted(y))
        if not isinstance(certifier, VotingCertifier):
            Shard.alone(attacked, (case.seed, 0)).attack(_Probe(), "the kit's attack")
        distance = _nearest_breaks(attacked)
        known = distance[attacked.correct & distance.isfinite()]
        threat = Threat(case.threat.norm, float(known.max())) if len(known) else case.threat
        proofs = _prove(name, _watched(certifier, module), subject, threat, x, y)
    if proofs is None:
        return []
    supported.append(case)
    broken = attacked.correct & distance.isfinite()
    if (broken & (proofs.certified | (distance < proofs.radius))).any():
        raise PluginError(
            f"'{name}' is unsound: it certified an example that is broken at {threat}."
        )
    return list(proofs)


def _nearest_breaks(referee: Referee) -> Tensor:
    """Pulls each break towards its clean image for as long as it stays a break."""
    x, broken = referee.x, referee.correct & ~referee.open
    index, far, near = broken.nonzero()[:, 0], referee.adversarial[broken], x[broken]
    for _ in range(HALVINGS if len(index) else 0):
        middle = (near + far) / 2
        accepted = referee.submit(index, middle)
        far[accepted], near[~accepted] = middle[accepted], middle[~accepted]
    return referee.distance


def _prove(
    name: str, certifier: Certifier, subject: Subject, threat: Threat, x: Tensor, y: Tensor
) -> Proofs | None:
    """On a referee that knows of no break, so that a costly certifier gets every example."""
    provers = Provers([(name, certifier)], subject, threat, fixed=True)
    with blamed_on(name), left_alone([x], subject.module):
        provers.prepare(x, 0)
    referee = Referee(subject, threat, x, Untargeted(y))
    return provers.prove(Shard.alone(referee, (0, 0)), referee) if provers.able else None


def _watched(certifier: Certifier, module: nn.Module) -> Certifier:
    def run(task: Task) -> Tensor:
        with left_alone((task.x, task.y), module):
            return certifier.run(task)

    return with_run(certifier, run)
