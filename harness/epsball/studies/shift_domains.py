"""Domains, which are data sets or corruptions of one, and equal mixtures of them."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from epsball import options, seeds
from epsball.corruption import SEVERITIES, Corruption
from epsball.errors import EpsballError, some
from epsball.evaluation.setting import default_shard_size
from epsball.loading.apart import fingerprints
from epsball.loading.examples import Examples, load_examples
from epsball.loading.files import names_files
from epsball.methods import Dataset
from epsball.registry import Registry
from epsball.studies.corruption_sources import registered, resolve_corruption

CLEAN = "clean"
NATURAL_SHARE, NATURAL_COUNT = 0.02, 2
"""Real data sets have some test images among their training images, but no more than either."""
Split = Literal["train", "test"]


@dataclass(frozen=True)
class Domain:
    name: str
    examples: Examples
    data: object
    """What the examples were loaded from."""
    corruption: Corruption | None = None
    severities: Sequence[int] = ()

    def overlaps(self, other: "Domain") -> bool:
        paths = all(isinstance(d.data, str | os.PathLike) for d in (self, other))
        same = self.data is other.data or (paths and _place(self.data) == _place(other.data))
        shared = not self.corruption or set(self.severities) & set(other.severities)
        return same and self.corruption == other.corruption and bool(shared)

    def first(self, n: int | None) -> "Domain":
        """With at most `n` examples."""
        size = len(self.examples)
        return replace(self, examples=replace(self.examples, n=min(n or size, size)))

    def shards(self, seed: int, chosen: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Its examples, or those that a mask has `chosen`. Each gets one of its severities."""
        size = default_shard_size(self.examples.take(0, 1)[0].numel())
        for number, (x, y) in enumerate(self.examples.shards(size)):
            x, y = x.cpu(), y.cpu()
            if chosen is not None:
                rows = chosen[number * size :][:size]
                x, y = x[rows], y[rows]
            if self.corruption:
                generator = seeds.portable(seed, number)
                turns = torch.randperm(len(x), generator=generator, device="cpu")
                turns = (turns + number) % len(self.severities)
                for turn, severity in enumerate(self.severities):
                    rows = turns == turn
                    x[rows] = self.corruption(x[rows], severity, seeds.derive(seed, number))
            yield x, y


def _place(data: object) -> str:
    return os.path.realpath(str(data))


@dataclass
class Loader:
    """Reads one split of each domain. Domains with the same data share its examples."""

    split: Split
    base: object
    """The data that `clean` and the corruptions stand for."""
    base_name: object
    """What identifies it in both splits."""
    registry: Registry
    _loaded: dict[int, Examples] = field(default_factory=dict)

    def domains(self, given: object) -> list[Domain]:
        several = isinstance(given, list) or (
            isinstance(given, tuple) and all(isinstance(spec, str) for spec in given)
        )
        if isinstance(given, Mapping):
            named = [(str(name), spec) for name, spec in given.items()]
        else:
            specs = given if several else [given]
            named = [(self._name(spec, place), spec) for place, spec in enumerate(specs, 1)]  # type: ignore[arg-type, var-annotated]
        if given is None or not named:
            raise EpsballError(f"Name at least one domain to {self.split} on (--{self.split}).")
        if twice := [name for name, count in Counter(n for n, _ in named).items() if count > 1]:
            raise EpsballError(f"The domain {twice[0]} is named twice.")
        return [self._domain(name, spec) for name, spec in named]

    def _name(self, spec: object, place: int) -> str:
        if isinstance(spec, str | os.PathLike):
            return str(spec)
        method = isinstance(spec, Dataset) or callable(spec)
        return options.label(spec) if method else f"{self.split} data {place}"

    def _domain(self, name: str, spec: object) -> Domain:
        severities: Sequence[int] = SEVERITIES
        corrupting = callable(spec)
        if isinstance(spec, str):
            head, at, level = spec.rpartition("@") if "@" in spec else (spec, "", "")
            if corrupting := bool(registered(head, self.registry)):
                if at and level not in map(str, SEVERITIES):
                    raise EpsballError(f"In {spec!r}, the severity must be from 1 to 5.")
                spec, severities = head, (int(level),) if at else severities
            elif head != CLEAN:
                self._refuse_unknown(spec, head)
        if not corrupting and not (isinstance(spec, str) and spec == CLEAN):
            return Domain(name, self._examples(spec), spec)
        if self.base is None:
            raise EpsballError(f"The domain {name} needs the recipe's dataset, which is missing.")
        found = resolve_corruption(spec, self.registry)[1] if corrupting else None
        return Domain(name, self._examples(self.base), self.base_name, found, severities)

    def _refuse_unknown(self, spec: str, head: str) -> None:
        word = head.partition(":")[0].strip()
        if not (self.registry.matches("datasets", word) or names_files(spec)):
            kinds = "corruptions", "datasets"
            known = [claim.name for kind in kinds for claim in self.registry.claims(kind)]
            raise self.registry.unknown("domain", word, [CLEAN, *known])

    def _examples(self, data: object) -> Examples:
        key = hash(data) if isinstance(data, str) else id(data)
        if key not in self._loaded:
            self._loaded[key] = load_examples(data, None, self.registry, self.split)
        return self._loaded[key]


def check_together(train: Sequence[Domain], test: Sequence[Domain]) -> None:
    """Refuses domains that one model cannot serve."""
    probes = [(domain, domain.examples.take(0, 1)[0].cpu()) for domain in (*train, *test)]
    first, shape = train[0], tuple(probes[0][1].shape[1:])
    for domain, x in probes:
        if x.shape[1:] != shape:
            raise EpsballError(
                f"{first.name} has images of shape {shape}, and {domain.name} of "
                f"{tuple(x.shape[1:])}. For image files, add :size=N,channels=N to the path."
            )
    named = {d.examples.dataset.classes: d.name for d, _ in probes if d.examples.dataset}
    if len(named) > 1:
        counts = " and ".join(f"{name} has {classes}" for classes, name in named.items())
        raise EpsballError(f"Domains must share their classes, but {counts}.")
    worded = [(d.name, d.examples.sorted_names) for d, _ in probes if d.examples.sorted_names]
    for name, classes in worded:
        if odd := {c.casefold() for c in classes} ^ {c.casefold() for c in worded[0][1]}:
            raise EpsballError(
                f"{worded[0][0]} and {name} differ in their classes ({some(sorted(odd))}), so "
                "their labels would too. List all classes in a classes.txt with each."
            )


def unlearnt(train: Sequence[Domain], test: Sequence[Domain]) -> list[NDArray[np.bool_]]:
    """For each test domain, which images are in no training domain. Many that are, are refused."""
    sources = {id(domain.examples): domain for domain in reversed(train)}
    learnt = {key: d.name for d in sources.values() for key in fingerprints(d.examples)}
    found: dict[tuple[int, int], list[str | None]] = {}
    masks = []
    for domain in test:
        if (key := (id(domain.examples.source), len(domain.examples))) not in found:
            found[key] = list(map(learnt.get, fingerprints(domain.examples)))
        owners, n = Counter(name for name in found[key] if name is not None), len(found[key])
        if (shared := owners.total()) == n or shared > max(NATURAL_COUNT, NATURAL_SHARE * n):
            raise EpsballError(
                f"Of the {n:,} test images of {domain.name}, {shared:,} are images that "
                f"{owners.most_common(1)[0][0]} trains on. Use data with a test split, or give "
                "other images (--test-dataset)."
            )
        masks.append(np.array([name is None for name in found[key]]))
    return masks


def capacity(domains: Sequence[Domain]) -> int:
    """The most examples in a mixture that has equal shares and uses no image twice."""
    users = Counter(id(domain.examples) for domain in domains)
    return len(domains) * min(len(d.examples) // users[id(d.examples)] for d in domains)


def mixture(domains: Sequence[Domain], size: int, seed: int) -> tuple[Tensor, Tensor]:
    """`size` examples in equal shares. Each is drawn at random, as data may be sorted by class."""
    shape = domains[0].examples.take(0, 1)[0].shape[1:]
    x = torch.empty(size, *shape, dtype=torch.float32, device="cpu")
    y, filled = torch.empty(size, dtype=torch.int64, device="cpu"), 0
    taken: Counter[int] = Counter()
    for place, domain in enumerate(domains):
        n, start = len(domain.examples), taken[id(domain.examples)]
        share = (size + place) // len(domains)
        taken[id(domain.examples)] += share
        rank = torch.randperm(n, generator=seeds.portable(seed, "mixture"), device="cpu")
        chosen = (start <= rank) & (rank < start + share)
        for images, labels in domain.shards(seeds.derive(seed, "train", place), chosen):
            rows = slice(filled, filled := filled + len(labels))
            x[rows], y[rows] = images, labels
    return x, y
