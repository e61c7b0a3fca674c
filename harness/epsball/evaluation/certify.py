"""`epsball.certify`."""

from collections.abc import Sequence
from typing import Any

from epsball.errors import EpsballError
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.plan import NO_ATTACKS
from epsball.evaluation.result import Result
from epsball.methods import Certifier
from epsball.options import check_keywords


def certify(
    model: object,
    data: object = None,
    *,
    certifier: Sequence[str | Certifier] | str | Certifier,
    **settings: Any,
) -> Result:
    """Proves a lower bound on a classifier's robust accuracy, with no attack.

    Only certified examples count as robust in the result. Where a certifier gives radii and `out`
    is set, the folder also gets their plot.

    Args:
        model: As for `evaluate`.
        data: As for `evaluate`.
        certifier: A name with any options, a `Certifier`, or several.
        settings: The other keywords of `evaluate`. With no `eps`, radii are measured in full.

    Raises:
        Unsupported: No certifier can bound the model. The message names the layer.
    """
    if settings.keys() & {"suite", "attacks"}:
        raise EpsballError("certify runs no attack. For both, use evaluate with certifier=.")
    check_keywords(settings, certify, evaluate)
    return evaluate(model, data, suite=NO_ATTACKS, certifier=certifier, **settings)
