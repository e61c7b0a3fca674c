"""Transfer (Papernot et al. 2016; Liu et al. 2017): crafted on other models, scored on this."""

from dataclasses import dataclass

from torch import Tensor

from epsball import (
    Attack,
    EpsballError,
    Preparation,
    Search,
    Several,
    Target,
    Wrapper,
)


@dataclass(frozen=True)
class OnSurrogate(Wrapper):
    """Its `prepare` gets a surrogate, and returns the `Crafted` attack that runs."""

    access = "labels"
    tuned = False
    attack: object = "mi-fgsm"

    def run(self, search: Search) -> Tensor:
        raise EpsballError("its suite did not prepare it")


class Crafted(Attack):
    """One candidate for each example, made without a query."""

    access = "labels"
    tuned = False

    def __init__(self, attack: Attack, surrogate: Target, preparation: Preparation) -> None:
        vars(self).update(norms=attack.norms, goals=attack.goals)
        self.attack, self.surrogate = preparation.attack(attack, surrogate), surrogate

    def run(self, search: Search) -> Tensor:
        return search.craft(self.attack, self.surrogate)

    def query_budget(self) -> int:
        return 0


@dataclass(frozen=True)
class Transfer(OnSurrogate):
    """Runs an attack on a surrogate, or on the mean logits of several (Liu et al. 2017).

    `weights` go with the surrogates in order. Alone, they go into the evaluated architecture.
    """

    paper = "arxiv.org/abs/1611.02770"
    surrogate: Several = ()
    weights: Several = ()

    def prepare(self, preparation: Preparation) -> Attack:
        models = self.surrogate or (None,)
        files = self.weights or (None,) * len(models)
        if len(models) not in (1, len(files)):
            raise EpsballError(f"there are {len(models)} surrogates but {len(files)} weights")
        pairs = zip(models * len(files), files, strict=False)
        members = [preparation.surrogate(model, file) for model, file in pairs]
        return Crafted(self.inner, preparation.ensemble(members), preparation)
