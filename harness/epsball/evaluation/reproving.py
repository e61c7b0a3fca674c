"""The part of `verify` that checks a stored run's certificates."""

from collections.abc import Sequence

from torch import Tensor

from epsball.errors import EpsballError
from epsball.evaluation.plan import Certifiers, resolve_certifiers
from epsball.evaluation.proving import Provers
from epsball.evaluation.referee import Referee
from epsball.evaluation.shard import Shard
from epsball.goals import Untargeted
from epsball.loading.methods import resolve_as
from epsball.methods import Certifier
from epsball.records.run import MethodRecord, RunRecord
from epsball.registry import Registry
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

RADIUS_ROUNDING = 1e-6


def recorded_certifiers(record: RunRecord, given: object, registry: Registry) -> Certifiers:
    """The certifiers that gave the run's certificates, unless the caller names others."""
    if given is not None:
        return resolve_certifiers(given, registry)
    used = [about for about in record.certifiers if about.unsupported is None]
    for about in used:
        if not registry.matches("certifiers", about.name):
            raise EpsballError(
                f"This run's certifier '{about.name}' is not installed. Install it, give it as "
                "certifier=, or skip the certificates (--no-certificates)."
            )
    return registered_certifiers(used, registry)


def registered_certifiers(used: Sequence[MethodRecord], registry: Registry) -> Certifiers:
    return [
        resolve_as(Certifier, "certifiers", about.name, registry, about.options)  # type: ignore[type-abstract]
        for about in used
    ]


class _Granting(Referee):
    """Takes every example as correct. `verify` checks the clean verdicts itself."""

    def _begin(self) -> tuple[Tensor, Tensor]:
        scores, correct = super()._begin()
        return scores, correct | True


class Reprover:
    def __init__(
        self, named: Sequence[tuple[str, Certifier]], subject: Subject, threat: Threat, seed: int
    ) -> None:
        self._subject, self._threat, self._seed = subject, threat, seed
        self._provers = Provers(named, subject, threat, fixed=False)

    def unproven(
        self, number: int, x: Tensor, y: Tensor, certified: Tensor, radius: Tensor
    ) -> Tensor:
        """The rows of a shard whose certificate or radius could not be shown again."""
        if number == 0:
            self._provers.prepare(x, self._seed)
        referee = _Granting(self._subject, self._threat, x, Untargeted(y))
        shard = Shard.alone(referee, (self._seed, -1 - number))  # Not the run's own draws.
        found = self._provers.prove(shard, referee, certified | ~(radius <= 0))
        return (certified & ~found.certified) | ~(radius * (1 - RADIUS_ROUNDING) <= found.radius)
