"""The attacks of torchattacks (Kim 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import Search, require
from epsball_plugins.adapters.attacks.peer import Peer

NORMS = {
    "L2": "PGDL2 PGDRSL2 CW DeepFool",
    "L1": "EADL1 EADEN",
    "L0": "SparseFool OnePixel Pixle JSMA",
}
"""The rest take a `norm`, or work in Linf."""


@dataclass(frozen=True)
class Torchattacks(Peer):
    """An attack of torchattacks, such as torchattacks:PGD,steps=40."""

    attack: str = "PGD"

    def library(self) -> object:
        return require("torchattacks", "torchattacks")

    def describe(self) -> tuple[Sequence[str], bool]:
        own = [norm for norm, names in NORMS.items() if self.method.__name__ in names.split()]
        norms = ("Linf", "L2") if "norm" in self.parameters else own or ["Linf"]
        return norms, not self.parameters.keys() & {"eps", "max_epsilon"}

    def craft_batch(self, search: Search) -> Tensor:
        eps = search.threat.eps
        arguments = self.arguments(
            eps=eps,
            max_epsilon=eps,
            norm=str(search.threat.norm),
            n_classes=search.model.classes,
            seed=int(torch.randint(2**31, (), device="cpu")),
        )
        # The library's step suits its own default budget, so it grows and shrinks with eps.
        usual = {name: parameter.default for name, parameter in self.parameters.items()}
        if {"alpha", "eps"} <= usual.keys():
            arguments.setdefault("alpha", usual["alpha"] * eps / usual["eps"])
        candidates: Tensor = self.method(search.model, **arguments)(search.x, search.y)
        return candidates
