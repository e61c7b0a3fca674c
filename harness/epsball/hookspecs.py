"""The hooks that a plugin implements.

Each returns a mapping from a name to an object, or to the string `"package.module:attribute"`.
A string is imported on first use, which keeps `epsball plugins list` free of torch.
"""

from collections.abc import Mapping

import pluggy

PROJECT = "epsball"
API_VERSION = 1
"""Rises when plugins must change. A plugin's module states its own as `EPSBALL_API`."""
KINDS = (
    "models",
    "attacks",
    "defenses",
    "detectors",
    "certifiers",
    "datasets",
    "suites",
    "corruptions",
)

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

Offer = Mapping[str, object] | None


@hookspec
def epsball_models() -> Offer:
    """`Model` classes, or functions that return an `nn.Module`."""


@hookspec
def epsball_attacks() -> Offer:
    """`Attack` classes, or functions of `(model, x, y, threat)`."""


@hookspec
def epsball_defenses() -> Offer:
    """`TrainingDefense` and `Transformation` classes, or functions from images to images."""


@hookspec
def epsball_detectors() -> Offer:
    """`Detector` classes."""


@hookspec
def epsball_certifiers() -> Offer:
    """`Certifier` classes."""


@hookspec
def epsball_datasets() -> Offer:
    """`Dataset` classes."""


@hookspec
def epsball_suites() -> Offer:
    """`Suite` classes."""


@hookspec
def epsball_corruptions() -> Offer:
    """`Corruption` classes, or functions of `(x, severity, generator)`."""
