"""Turns a name with options, a class or a function into a method."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, ClassVar, TypeVar

from torch import Tensor

from epsball import options
from epsball.errors import EpsballError
from epsball.methods import Attack, AttackFunction, Certifier, Suite
from epsball.registry import Registry
from epsball.threat.norms import NORMS

if TYPE_CHECKING:
    from epsball.evaluation.search import Search

T = TypeVar("T")


@dataclass(frozen=True)
class FunctionAttack(Attack):
    """A plain function of `(model, x, y, threat)` that returns candidates like `x`."""

    norms = NORMS
    tuned: ClassVar[bool] = False
    function: AttackFunction = field(repr=False)

    def run(self, search: Search) -> Tensor:
        candidates = self.function(search.model, search.x, search.y, search.threat)
        if candidates is None:
            raise EpsballError("it returned None, not a tensor of candidates")
        return candidates


@dataclass(frozen=True)
class Wrapper(Attack):
    """An attack that runs another, named by its option `attack`, and shares its norms and goals."""

    attack: object
    inner: ClassVar[Attack]
    """What `attack` names, not yet prepared."""

    def __post_init__(self) -> None:
        super().__post_init__()
        inner = resolve_attack(self.attack, Registry())[1]
        vars(self).update(inner=inner, norms=inner.norms, goals=inner.goals)


def resolve(
    kind: str, spec: object, registry: Registry, extra: Mapping[str, object] | None = None
) -> tuple[str, object]:
    """The name and the object that `spec` stands for, with its own and `extra` options set."""
    given: Mapping[str, object] = {}
    if isinstance(spec, str):
        name, _, rest = (part.strip() for part in spec.partition(":"))
        spec = registry.find(kind, name).load()
        given = _options_of(spec, name, rest)
    else:
        name = _name_of(kind, spec, registry)
    given = {**given, **(extra or {})}
    return name, options.build(name, spec, given) if given or inspect.isclass(spec) else spec


def _options_of(offered: object, name: str, text: str) -> dict[str, object]:
    """A class may name a `first_option`, whose value may come first and bare, and `other_options`,
    a field that gathers every unknown one as `key=value`.
    """
    first, rest = getattr(offered, "first_option", None), getattr(offered, "other_options", None)
    if first and text and "=" not in text.partition(",")[0]:
        text = f"{first}={text}"
    given: dict[str, object] = {**options.split(f"{name}:{text}")[1]}
    if first and first not in given and not hasattr(offered, first):
        raise EpsballError(f"'{name}' needs a {first}: write {name}:{first.upper()}.")
    if rest and is_dataclass(offered):
        known = {field.name for field in fields(offered)}
        if others := [f"{key}={given.pop(key)}" for key in list(given) if key not in known]:
            given[rest] = [*options.pieces(str(given.get(rest, ""))), *others]
    return given


def resolve_as(
    base: type[T],
    kind: str,
    spec: object,
    registry: Registry,
    extra: Mapping[str, object] | None = None,
) -> tuple[str, T]:
    name, method = resolve(kind, spec, registry, extra)
    if not isinstance(method, base):
        raise EpsballError(f"'{name}' is not an epsball.{base.__name__}.")
    if missing := [key for key in inspect.get_annotations(base) if not hasattr(method, key)]:
        raise EpsballError(f"'{name}' must declare its {', '.join(missing)}.")
    return name, method


def resolve_attack(spec: object, registry: Registry) -> tuple[str, Attack]:
    name, attack = resolve("attacks", spec, registry)
    if isinstance(attack, Attack):
        return name, attack
    if callable(attack) and not inspect.isclass(attack):
        return name, FunctionAttack(attack)
    raise EpsballError(f"'{name}' is neither an epsball.Attack nor a function.")


def check_fit(name: str, method: Attack | Certifier | Suite, norm: str, goal: str) -> None:
    """Refuses a method that has not declared the run's threat and goal."""
    if norm not in method.norms:
        raise EpsballError(f"'{name}' works in {', '.join(method.norms)}, not in {norm}.")
    if goal not in method.goals:
        raise EpsballError(f"'{name}' is {' or '.join(method.goals)}, and this run is {goal}.")


def _name_of(kind: str, thing: object, registry: Registry) -> str:
    """The registered name of exactly this class or function. Nothing else may carry that name."""
    owner = thing if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)
    reference = f"{owner.__module__}:{owner.__qualname__}"
    for claim in registry.claims(kind):
        if claim.offered is owner or claim.offered is thing or claim.offered == reference:
            contested = len(registry.matches(kind, claim.name)) > 1
            return claim.qualified if contested else claim.name
    name = options.label(thing)
    return f"unregistered/{name}" if registry.matches(kind, name) else name
