"""Hypothesis strategies and conformance checks, for anyone's plugins and functions."""

from epsball.testing.attacks import check_attack
from epsball.testing.certifiers import check_certifier
from epsball.testing.corruptions import check_corruption
from epsball.testing.defenses import check_defense
from epsball.testing.detectors import check_detector
from epsball.testing.models import check_model
from epsball.testing.plugins import check_plugin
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
from epsball.testing.trials import RuleBroken
from epsball.threat.props import build_threat

__all__ = [
    "Case",
    "RuleBroken",
    "budgets",
    "build_threat",
    "cases",
    "check_attack",
    "check_certifier",
    "check_corruption",
    "check_defense",
    "check_detector",
    "check_model",
    "check_plugin",
    "dtypes",
    "images",
    "shapes",
    "threats",
    "tiny_models",
]
