"""Registers the built-ins. Each is named by a string, so that listing them imports none."""

from importlib import import_module

from epsball import hookimpl

EPSBALL_API = 1


def _listed_in(folder: str) -> dict[str, str]:
    package = import_module(f"epsball_plugins.{folder}")
    return {name: f"{package.__name__}.{place}" for name, place in package.PLUGINS.items()}


@hookimpl
def epsball_attacks() -> dict[str, str]:
    return _listed_in("attacks") | _listed_in("adapters.attacks")


@hookimpl
def epsball_certifiers() -> dict[str, str]:
    return _listed_in("certifiers")


@hookimpl
def epsball_corruptions() -> dict[str, str]:
    return _listed_in("corruptions")


@hookimpl
def epsball_datasets() -> dict[str, str]:
    return _listed_in("datasets")


@hookimpl
def epsball_defenses() -> dict[str, str]:
    return _listed_in("defenses") | _listed_in("defenses.transformations")


@hookimpl
def epsball_detectors() -> dict[str, str]:
    return _listed_in("detectors")


@hookimpl
def epsball_models() -> dict[str, str]:
    return _listed_in("models") | _listed_in("adapters.models")


@hookimpl
def epsball_suites() -> dict[str, str]:
    return _listed_in("suites")
