"""Registers the built-ins. Each is named by a string, so that listing them imports none."""

from epsball import hookimpl


def _within(package: str, places: dict[str, str]) -> dict[str, str]:
    return {name: f"epsball_plugins.{package}.{place}" for name, place in places.items()}


@hookimpl
def epsball_attacks() -> dict[str, str]:
    return _within(
        "attacks",
        {
            "fgsm": "pgd:FGSM",
            "bim": "pgd:BIM",
            "pgd": "pgd:PGD",
            "apgd-ce": "apgd:APGDCrossEntropy",
            "apgd-dlr": "apgd:APGDRatio",
            "apgd-t": "apgd:APGDTargeted",
            "fab": "fab:FAB",
            "fab-t": "fab:FABTargeted",
            "square": "square:Square",
        },
    )


@hookimpl
def epsball_suites() -> dict[str, str]:
    return _within(
        "suites",
        {
            "standard": "standard.suite:Standard",
            "autoattack": "autoattack:AutoAttack",
            "autoattack-rand": "autoattack:AutoAttackRandom",
        },
    )
