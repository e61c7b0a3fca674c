"""Checks that an attack keeps the rules, by running it as `evaluate` would and watching it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError
from epsball.evaluation.aiming import Aim
from epsball.evaluation.preparation import Preparation, Supplies, Workshop
from epsball.evaluation.referee import Referee
from epsball.evaluation.search import Search
from epsball.evaluation.shard import Ledger, Shard
from epsball.goals import Targeted
from epsball.loading.methods import FunctionAttack, resolve_attack
from epsball.methods import Attack, AttackFunction
from epsball.registry import Registry
from epsball.target.borrow import exact_arithmetic, frozen
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.probe import examine
from epsball.target.subject import Subject
from epsball.testing.running import left_alone, with_run
from epsball.testing.samples import make_images, make_model
from epsball.testing.strategies import Case
from epsball.testing.trials import Trial, cases_for
from epsball.threat.norms import NORMS
from epsball.threat.props import build_threat, measure_of


def check_attack(
    attack: str | Attack | AttackFunction,
    *,
    norms: Sequence[str] | None = None,
    examples: int = 50,
    case: Case | None = None,
) -> None:
    """Raises `RuleBroken`, with the rule and a small `Case`, if the attack breaks a rule.

    Its candidates must be finite, and inside the ball and the box up to the referee's allowance
    for rounding. At eps 0 they must equal the images. It must leave its inputs and the model
    alone, keep to its declared access, and repeat under a seed. Some cases are targeted, if it
    declares that goal. Any data or surrogate that it asks for is made to suit the case.

    Args:
        attack: A registered name with any options, an `Attack`, or a plain function.
        norms: The norms to try; by default all that the attack declares, or for a plain function
            Linf and L2.
        examples: How many random cases to try, after a few fixed ones.
        case: The one case to try, from an earlier failure.
    """
    registry = Registry()
    name, method = resolve_attack(attack, registry)
    if isinstance(method, FunctionAttack):
        norms = norms or Attack.norms
    chosen = [case] if case else cases_for(name, method.norms, norms, examples, _fixed_cases)
    Trial("check_attack", attack, name, partial(_submissions, name, method, registry)).run(chosen)


def _fixed_cases(norm: str) -> list[Case]:
    """The known traps, which are never left to chance."""
    counts = norm in NORMS and measure_of(norm).order == 0
    threat, small = (build_threat(norm, eps) for eps in ((3, 1) if counts else (0.3, 8 / 255)))
    return [
        Case(threat, "grey"),
        Case(threat, "black", (1, 3, 8, 40), "conv"),
        Case(threat, "white", (2, 1, 16, 24), "mlp", classes=2),
        Case(small, "8-bit", (2, 3, 8, 40), dtype=torch.bfloat16, seed=1),
        Case(build_threat(norm, 0), "8-bit"),
    ]


class _Witness(Referee):
    """A referee that keeps every candidate as it was submitted."""

    submitted: list[Tensor]

    def submit(self, index: Tensor, candidates: object, minimum_norm: bool = False) -> Tensor:
        accepted = super().submit(index, candidates, minimum_norm)
        assert isinstance(candidates, Tensor)
        self.submitted.append(candidates.detach().clone())
        exact = self.threat.eps == 0 and not minimum_norm
        if exact and not torch.equal(candidates.double(), self.x[index].double()):
            raise EpsballError("at eps 0, a candidate differs from its image")
        return accepted


def _submissions(name: str, attack: Attack, registry: Registry, case: Case) -> list[Tensor]:
    module, x, y = case.build()
    targeted = Targeted.name in attack.goals and (case.seed % 3 == 1 or len(attack.goals) == 1)
    aim = Aim((int(y[0]) + 1) % case.classes if targeted else None)
    with exact_arithmetic(x.device), seeds.forked(x.device, case.seed), ExitStack() as cleanup:
        cleanup.enter_context(frozen(module))
        subject = examine(module, x, y)
        supplies = _supplies(case, subject, registry, cleanup)
        shared = aim, case.seed, (x, y), supplies, Ledger(subject)
        workshop = Workshop(subject, case.threat, *shared, announce=lambda stage: None)
        preparation = Preparation(workshop, lambda: Target(subject, Engines(subject, x)), name)
        with preparation.stage(name):
            attack = preparation.attack(attack)
        threat = workshop.threat.staged(x, seeds.portable(case.seed))
        referee = _Witness(subject, threat, x, aim.goal(y, 0, case.classes))
        referee.submitted = []
        shard = Shard.alone(referee, (case.seed, 0))
        # A minimum-norm attack stops at its first break in a suite, and goes on when run alone.
        shard.attack(_watched(attack, module), name, shrinking=case.seed % 2 == 0)
    return referee.submitted


def _supplies(case: Case, subject: Subject, registry: Registry, cleanup: ExitStack) -> Supplies:
    def examples(count: int) -> tuple[Tensor, Tensor]:
        x = make_images("uniform", (min(count, 8), *case.shape[1:]), case.dtype, case.seed + 1)
        return x, subject.scores(x).argmax(1)

    def surrogate(model: object, weights: object) -> nn.Module:
        if isinstance(model, nn.Module):
            return model
        return make_model(case.model, case.shape, case.classes, case.dtype, case.seed + 1)

    return Supplies(registry, examples, lambda count: None, surrogate, cleanup)


def _watched(attack: Attack, module: nn.Module) -> Attack:
    """`attack`, made to fail if it changes what it is given."""

    def run(search: Search) -> Tensor | None:
        with left_alone((search.x, search.y), search.model, module):
            return attack.run(search)

    return with_run(attack, run)
