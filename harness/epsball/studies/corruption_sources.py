"""Finds corruptions by name, and generates their images for each cell and shard."""

import inspect
from collections.abc import Sequence

from torch import Tensor

from epsball import options, seeds
from epsball.corruption import Corruption, FunctionCorruption
from epsball.errors import EpsballError
from epsball.loading.examples import Examples
from epsball.loading.methods import resolve
from epsball.records.corruptions import COMMON, Cell, Source
from epsball.records.run import MethodRecord
from epsball.registry import Registry


def registered(spec: str, registry: Registry) -> str | None:
    """`spec` as the registry spells it, if it names a corruption. `_` may stand for `-`."""
    name, colon, rest = spec.partition(":")
    spellings = name.strip(), name.strip().replace("_", "-")
    return next((s + colon + rest for s in spellings if registry.matches("corruptions", s)), None)


def resolve_corruption(spec: object, registry: Registry) -> tuple[str, Corruption]:
    if isinstance(spec, str):
        spec = registered(spec, registry) or spec
    name, found = resolve("corruptions", spec, registry)
    if not isinstance(found, Corruption):
        if not callable(found) or inspect.isclass(found):
            raise EpsballError(f"'{name}' is neither an epsball.Corruption nor a function.")
        found = FunctionCorruption(found)
    return name.removeprefix("epsball/"), found


def check_once(names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise EpsballError(f"The corruption {twice[0]} is named twice.")


class Generated:
    def __init__(self, specs: Sequence[object], severities: Sequence[int]) -> None:
        registry, specs = Registry(), specs or [f"epsball/{name}" for name in COMMON]
        named = [resolve_corruption(spec, registry) for spec in specs]
        check_once([name for name, _ in named])
        self._corruptions, self._severities = dict(named), list(severities)

    def describe(self, clean: Examples) -> Source:
        records = [
            MethodRecord(name=name, version=corruption.version, options=options.values(corruption))
            for name, corruption in self._corruptions.items()
        ]
        return Source(kind="generated", corruptions=records, severities=self._severities)

    def images(self, cell: Cell, start: int, x: Tensor, y: Tensor, seed: int) -> Tensor:
        """The shard `x`, whose first example is at `start`, as it is in `cell`."""
        return self._corruptions[cell[0]](x, cell[1], seeds.derive(seed, start))
