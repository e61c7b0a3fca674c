"""EOT and BPDA, which run any gradient attack on another view of the model's gradient."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Literal

from epsball import Attack, Count, EpsballError, Preparation, Search, Target, Wrapper
from epsball_plugins.attacks.bridging import Bridge, Bypass


@dataclass(frozen=True)
class _Viewing(Wrapper):
    tuned = False
    attack: object = "pgd"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.inner.access != "gradients":
            raise EpsballError(f"It wraps gradient attacks, and this one uses {self.inner.access}.")
        vars(self).update(minimum_norm=self.inner.minimum_norm)

    @abstractmethod
    def view(self, model: Target) -> Target: ...

    def prepare(self, preparation: Preparation) -> Attack:
        return replace(self, attack=preparation.attack(self.inner, self.view(preparation.model)))

    def run(self, search: Search) -> None:
        search.on(self.view(search.model)).run(self.inner)


@dataclass(frozen=True)
class EOT(_Viewing):
    """Averages an attack's gradients over draws of a random model (Athalye et al. 2018)."""

    paper = "arxiv.org/abs/1707.07397"
    draws: Count = 20

    def view(self, model: Target) -> Target:
        return model.averaged(self.draws)


@dataclass(frozen=True)
class BPDA(_Viewing):
    """Gives an attack a gradient through steps that have none (Athalye et al. 2018).

    The forward pass is the true one. Going back, it skips rounding, casts, comparisons and trips
    through numpy; or with `skip=preprocessing`, all that comes before the first layer.
    """

    paper = "arxiv.org/abs/1802.00420"
    skip: Literal["steps", "preprocessing"] = "steps"

    def view(self, model: Target) -> Target:
        return model.through(Bridge() if self.skip == "steps" else Bypass())
