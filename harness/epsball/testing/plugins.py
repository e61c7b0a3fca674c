"""Runs the check that suits a registered plugin."""

from collections.abc import Callable
from typing import Any

from epsball.errors import EpsballError, unknown
from epsball.registry import Registry
from epsball.testing.attacks import check_attack
from epsball.testing.certifiers import check_certifier
from epsball.testing.corruptions import check_corruption
from epsball.testing.defenses import check_defense
from epsball.testing.detectors import check_detector
from epsball.testing.models import check_model

CHECKS: dict[str, Callable[..., None]] = {
    "model": check_model,
    "attack": check_attack,
    "defense": check_defense,
    "detector": check_detector,
    "certifier": check_certifier,
    "corruption": check_corruption,
}


def check_plugin(name: str, kind: str | None = None, **settings: Any) -> list[str]:
    """Raises `RuleBroken` if a registered plugin breaks a rule. Returns the kinds that it checked.

    Args:
        name: Its name, with any options.
        kind: `model`, `attack`, `defense`, `detector`, `certifier` or `corruption`; by default
            each kind that has this name.
        settings: Keywords of that kind's check, such as `examples`.
    """
    if kind is not None and kind not in CHECKS:
        raise unknown("kind", kind, CHECKS)
    kinds = [kind] if kind else _kinds_of(name.partition(":")[0].strip())
    for each in kinds:
        if "shape" in settings and each not in ("model", "defense", "corruption"):
            raise EpsballError(
                "Only the checks of a model, a defense or a corruption take a shape."
            )
        CHECKS[each](name, **settings)
    return kinds


def _kinds_of(name: str) -> list[str]:
    registry = Registry()
    if kinds := [kind for kind in CHECKS if registry.matches(f"{kind}s", name)]:
        return kinds
    known = (claim.name for kind in CHECKS for claim in registry.claims(f"{kind}s"))
    raise registry.unknown("model, attack, defense, detector, certifier or corruption", name, known)
