"""What the adapters share: finding an attack by name, and passing it its settings."""

import ast
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, ClassVar

from torch import Tensor

from epsball import Attack, EpsballError, Search, Several

BY_ORDER = {float("inf"): "Linf", 2: "L2", 1: "L1", 0: "L0"}


@dataclass(frozen=True)
class Peer(Attack):
    """One attack of another library. Options other than `attack` are that library's own."""

    first_option: ClassVar[str] = "attack"
    other_options: ClassVar[str] = "settings"
    tuned = False

    attack: str
    settings: Several = ()

    @abstractmethod
    def library(self) -> object:
        """The module that holds the attacks."""

    @abstractmethod
    def describe(self) -> tuple[Sequence[str], bool]:
        """The norms that the attack works in, and whether it looks for a minimum."""

    @abstractmethod
    def craft_batch(self, search: Search) -> Tensor:
        """The library's candidates, as it returns them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.arguments()
        norms, minimum_norm = self.describe()
        vars(self).update(norms=tuple(norms), minimum_norm=minimum_norm)

    def run(self, search: Search) -> None:
        if not (search.threat.eps or self.minimum_norm):
            return  # There is nothing to search, and several libraries divide by eps.
        size = search.model.batch_size
        for start in range(0, len(search), size):
            part = search[start : start + size]
            part.submit(self.craft_batch(part))

    @property
    def method(self) -> Any:
        offered = {
            name.lower(): (name, value)
            for name, value in vars(self.library()).items()
            if callable(value)
        }
        if (key := self.attack.lower()) in offered:
            return offered[key][1]
        near = [offered[name][0] for name in get_close_matches(key, offered, 5, 0.4)]
        raise EpsballError(f"it has no attack {self.attack!r}. Nearest: {', '.join(near)}.")

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.method).parameters

    def arguments(self, **usual: object) -> dict[str, Any]:
        """Those of `usual` that the attack takes, and the user's settings."""
        pairs = (str(setting).partition("=") for setting in self.settings)
        given = {key.strip(): _value(text.strip()) for key, _, text in pairs}
        for key in given:
            if key in ("eps", "ε", "norm", "targeted", "max_epsilon"):
                raise EpsballError(f"{key} comes from the run, so it is no setting.")
            if key not in self.parameters:
                raise EpsballError(
                    f"{self.attack} has no setting {key!r}. It takes {', '.join(self.parameters)}."
                )
        return {key: value for key, value in usual.items() if key in self.parameters} | given


def _value(text: str) -> object:
    readers: list[Callable[[str], object]] = [
        lambda text: ast.literal_eval(text.capitalize()),
        lambda text: float(Fraction(text)),
    ]
    for read in readers:
        with suppress(ArithmeticError, SyntaxError, ValueError):
            return read(text)
    return text
