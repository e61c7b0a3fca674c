"""The evasion attacks of the Adversarial Robustness Toolbox (Nicolae et al. 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from epsball import Search, require
from epsball_plugins.adapters.attacks.peer import Peer

NORMS = {
    "BasicIterativeMethod": "Linf",
    "CarliniLInfMethod": "Linf",
    "CarliniL0Method": "L0",
    "ElasticNet": "L1",
    "HopSkipJump": "Linf L2",
    "SaliencyMapMethod": "L0",
    "SquareAttack": "Linf L2",
}
"""The rest take a `norm`, or work in L2."""


@dataclass(frozen=True)
class Toolbox(Peer):
    """An attack of the Adversarial Robustness Toolbox, such as art:SquareAttack,max_iter=1000."""

    attack: str = "ProjectedGradientDescent"

    def library(self) -> object:
        return require("art.attacks.evasion", "art")

    def describe(self) -> tuple[Sequence[str], bool]:
        usual = "Linf L2 L1" if "norm" in self.parameters else "L2"
        return NORMS.get(self.method.__name__, usual).split(), "eps" not in self.parameters

    def craft_batch(self, search: Search) -> Tensor:
        x, eps, order = search.x, search.threat.eps, search.threat.norm.order
        classifier = require("art.estimators.classification", "art").PyTorchClassifier(
            search.model,
            nn.CrossEntropyLoss(),
            x.shape[1:],
            search.model.classes,
            clip_values=(0, 1),
            device_type="gpu" if x.is_cuda else "cpu",
        )
        arguments = self.arguments(
            norm=order if order > 2 else int(order),
            eps=eps,
            eps_step=eps / 3 or 0.1,  # The library's own ratio; it refuses a step of 0.
            targeted=False,
            batch_size=len(x),
            verbose=False,
        )
        labels = nn.functional.one_hot(search.y, search.model.classes)
        attack = self.method(classifier, **arguments)
        candidates = attack.generate(x.cpu().numpy(), labels.cpu().numpy())
        return torch.from_numpy(candidates).to(x.device)
