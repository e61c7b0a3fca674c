"""`epsball certify`."""

from typing import Any

import epsball
from epsball.cli.evaluate import MODEL_OPTIONS, RUN_OPTIONS, run_and_report, taking
from epsball.errors import EpsballError


@taking(
    f"model {MODEL_OPTIONS} clean_accuracy dataset norm eps certifier {RUN_OPTIONS} "
    "shard_size workers out as_json"
)
def certify(**options: Any) -> None:
    """Prove a lower bound on robust accuracy, with no attack."""
    if not options["certifier"]:
        raise EpsballError("Name a certifier (--certifier). `epsball plugins list` shows them.")
    run_and_report(epsball.certify, **options)
