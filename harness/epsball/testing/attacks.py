"""Checks that an attack keeps the rules, by running it as `evaluate` would and watching it."""

import copy
from collections.abc import Sequence

import torch
from hypothesis import HealthCheck, example, given, settings
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError, PluginError
from epsball.evaluation.progress import Tracker
from epsball.evaluation.referee import Referee
from epsball.evaluation.search import Search
from epsball.evaluation.shard import Ledger, Shard
from epsball.goals import Untargeted
from epsball.loading.methods import resolve_attack
from epsball.loading.models import model_digest
from epsball.methods import Attack, AttackFunction
from epsball.registry import Registry
from epsball.target.borrow import exact_arithmetic, frozen
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.probe import examine
from epsball.testing.strategies import Case, cases
from epsball.threat.ball import Threat
from epsball.threat.norms import named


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
    chosen = [
        named(norm) for norm in ([norms] if isinstance(norms, str) else norms or method.norms)
    ]
    if unsupported := set(chosen) - set(method.norms):
        raise EpsballError(f"'{name}' does not work in {', '.join(sorted(unsupported))}.")

    def keeps_the_rules(case: Case) -> None:
        try:
            first, second = (_submissions(name, method, case) for _ in range(2))
        except PluginError as error:
            raise AssertionError(f"{error} The case: {case}") from error
        if len(first) != len(second) or not all(map(torch.equal, first, second)):
            raise AssertionError(f"'{name}' does not repeat under a seed. The case: {case}")

    test = given(cases(chosen))(keeps_the_rules)
    for norm in chosen:
        for case in _fixed_cases(norm):
            test = example(case)(test)
    settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )(test)()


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
        target, tracker = Target(subject, Engines(subject, x)), Tracker(None, len(x), None)
        shard = Shard(referee, target, Ledger(subject), tracker, (case.seed, 0))
        # A minimum-norm attack stops at its first break in a suite, and goes on when run alone.
        shard.attack(_watched(attack, module), name, shrinking=case.seed % 2 == 0)
    return referee.submitted


def _watched(attack: Attack, module: nn.Module) -> Attack:
    """`attack`, made to fail if it changes what it is given."""

    def run(search: Search) -> Tensor | None:
        inputs = search.x, search.y
        saved, state = [tensor.clone() for tensor in inputs], _state(search.model, module)
        candidates = attack.run(search)
        if any(t.requires_grad for t in inputs) or not all(map(torch.equal, inputs, saved)):
            raise EpsballError("it changed its inputs")
        if _state(search.model, module) != state:
            raise EpsballError("it changed the model")
        return candidates

    twin = copy.copy(attack)
    object.__setattr__(twin, "run", run)
    return twin


def _state(*models: nn.Module) -> list[object]:
    return [
        (
            model_digest(model),
            [(part.training, len(part._forward_hooks)) for part in model.modules()],
            [parameter.requires_grad for parameter in model.parameters()],
        )
        for model in models
    ]
