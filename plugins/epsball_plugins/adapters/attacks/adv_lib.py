"""The attacks of Adversarial Library (Rony and Ben Ayed)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from epsball import Search, require
from epsball_plugins.adapters.attacks.peer import Peer

NORMS = {
    "pgd_linf": "Linf",
    "carlini_wagner_linf": "Linf",
    "sigma_zero": "L0",
    "fga": "L0",
    "vfga": "L0",
    "alma": "L2 L1",
    "df": "Linf L2",
    "fmn": "Linf L2 L1 L0",
    "pdpgd": "Linf L2 L1 L0",
    "apgd": "Linf L2 L1",
    "apgd_targeted": "Linf L2 L1",
    "fab": "Linf L2 L1",
}
"""The rest work in L2."""


@dataclass(frozen=True)
class AdversarialLibrary(Peer):
    """An attack of Adversarial Library, such as adv-lib:fmn,steps=100."""

    attack: str = "pgd_linf"

    def library(self) -> object:
        return require("adv_lib.attacks", "adv-lib", unneeded=["visdom"])

    def describe(self) -> tuple[Sequence[str], bool]:
        budgets = [self.parameters[name] for name in self.parameters.keys() & {"eps", "ε"}]
        fixed = any(budget.default is budget.empty for budget in budgets)
        return NORMS.get(self.method.__name__, "L2").split(), not fixed

    def craft_batch(self, search: Search) -> Tensor:
        norm, eps = search.threat.norm, search.threat.eps
        usual = {"norm": norm.order, "distance": norm.lower(), "eps": eps, "ε": eps}
        candidates: Tensor = self.method(
            search.model, search.x, search.y, **self.arguments(**usual)
        )
        return candidates
