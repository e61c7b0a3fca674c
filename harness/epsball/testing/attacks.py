"""Checks that an attack keeps the rules, by running it as `evaluate` would and watching it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError
from epsball.evaluation.referee import Referee
from epsball.evaluation.search import Search
from epsball.evaluation.shard import Shard
from epsball.goals import Untargeted
from epsball.loading.methods import resolve_attack
from epsball.methods import Attack, AttackFunction
from epsball.registry import Registry
from epsball.target.borrow import exact_arithmetic, frozen
from epsball.target.probe import examine
from epsball.testing.running import left_alone, try_cases, with_run
from epsball.testing.strategies import Case
from epsball.threat.ball import Threat


def check_attack(
    attack: str | Attack | AttackFunction,
    *,
    norms: Sequence[str] | None = None,
    examples: int = 50,
) -> None:
    """Raises `AssertionError`, with the rule and a small `Case`, if the attack breaks a rule.

    Its candidates must be finite, and inside the ball and the box up to the referee's allowance
    for rounding. At eps 0 they must equal the images. It must leave its inputs and the model
    alone, keep to its declared access, and repeat under a seed.

    Args:
        attack: A registered name with any options, an `Attack`, or a plain function.
        norms: The norms to try; by default all that the attack declares.
        examples: How many random cases to try, after a few fixed ones.
    """
    name, method = resolve_attack(attack, Registry())
    try_cases(
        name, method.norms, norms, examples, partial(_submissions, name, method), _fixed_cases
    )


def _fixed_cases(norm: str) -> list[Case]:
    """The known traps, which are never left to chance."""
    threat = Threat(norm, 0.3)
    return [
        Case(threat, "grey"),
        Case(threat, "black", (1, 3, 8, 40), "conv"),
        Case(threat, "white", (2, 1, 16, 24), "mlp", classes=2),
        Case(Threat(norm, 8 / 255), "8-bit", (2, 3, 8, 40), dtype=torch.bfloat16),
        Case(Threat(norm, 0), "8-bit"),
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


def _submissions(name: str, attack: Attack, case: Case) -> list[Tensor]:
    module, x, y = case.build()
    with exact_arithmetic(x.device), seeds.forked(x.device, case.seed), frozen(module):
        subject = examine(module, x, y)
        referee = _Witness(subject, case.threat, x, Untargeted(y))
        referee.submitted = []
        shard = Shard.alone(referee, (case.seed, 0))
        # A minimum-norm attack stops at its first break in a suite, and goes on when run alone.
        shard.attack(_watched(attack, module), name, shrinking=case.seed % 2 == 0)
    return referee.submitted


def _watched(attack: Attack, module: nn.Module) -> Attack:
    """`attack`, made to fail if it changes what it is given."""

    def run(search: Search) -> Tensor | None:
        with left_alone((search.x, search.y), search.model, module):
            return attack.run(search)

    return with_run(attack, run)
