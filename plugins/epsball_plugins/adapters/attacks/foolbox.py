"""The attacks of Foolbox (Rauber et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from epsball import EpsballError, Search, require
from epsball_plugins.adapters.attacks.peer import BY_ORDER, Peer


@dataclass(frozen=True)
class Foolbox(Peer):
    """An attack of Foolbox, such as foolbox:L2PGD,steps=50."""

    attack: str = "LinfPGD"

    def library(self) -> Any:
        return require("foolbox.attacks", "foolbox")

    def describe(self) -> tuple[Sequence[str], bool]:
        bases, attack = self.library().base, self.method(**self.arguments())
        minimum_norm = isinstance(attack, bases.MinimizationAttack)
        if not minimum_norm and not isinstance(attack, bases.FixedEpsilonAttack):
            raise EpsballError(f"{self.attack} does not work in a norm.")
        try:
            return [BY_ORDER[attack.distance.p]], minimum_norm
        except ValueError:  # It has no distance of its own.
            return list(BY_ORDER.values()), minimum_norm

    def craft_batch(self, search: Search) -> Tensor:
        model = require("foolbox", "foolbox").PyTorchModel(search.model, (0, 1), search.x.device)
        eps = None if self.minimum_norm else search.threat.eps
        _, clipped, _ = self.method(**self.arguments())(model, search.x, search.y, epsilons=eps)
        candidates: Tensor = clipped
        return candidates
