"""Hypothesis strategies and conformance checks, for anyone's attacks and certifiers."""

from epsball.testing.attacks import check_attack
from epsball.testing.certifiers import check_certifier
from epsball.testing.strategies import (
    Case,
    budgets,
    cases,
    dtypes,
    images,
    shapes,
    threats,
    tiny_models,
)

__all__ = [
    "Case",
    "budgets",
    "cases",
    "check_attack",
    "check_certifier",
    "dtypes",
    "images",
    "shapes",
    "threats",
    "tiny_models",
]
