"""`epsball certify`."""

import inspect
from typing import Any

import epsball
from epsball.cli.evaluate import evaluate, run_and_report
from epsball.errors import EpsballError

SHARED = (
    "model weights weights_key mean std output threshold clean_accuracy dataset norm eps "
    "trust_code certifier n seed device batch_size out as_json"
)
"""The options of `evaluate` that `certify` has too."""


def certify(**options: Any) -> None:
    """Prove a lower bound on robust accuracy, with no attack."""
    if not options["certifier"]:
        raise EpsballError("Name a certifier (--certifier). `epsball plugins list` shows them.")
    run_and_report(epsball.certify, **options)


certify.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [p for p in inspect.signature(evaluate).parameters.values() if p.name in SHARED.split()]
)
