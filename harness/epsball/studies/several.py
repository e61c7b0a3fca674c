"""Several models in one study: each one's own weights and settings, and a name of its own."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epsball.errors import EpsballError
from epsball.loading.specs import check_own, split_model

DEEPEST = 8
"""The most parts of a path that go into the name of some weights."""


@dataclass(frozen=True)
class Named:
    name: str
    """No other model of the study has it."""
    model: object
    keywords: dict[str, Any]
    """For `evaluate` or `opened`: the study's keywords, with this model's own on top."""


def several(models: object, **shared: Any) -> list[Named]:
    """One model, a list of them, or a dict from names to them.

    Each is what `evaluate` takes, or `MODEL@WEIGHTS`, or `MODEL@WEIGHTS,option=value` with the
    options in `specs.OWN`, or a pair of a model and a dict of those options.
    """
    if isinstance(models, Mapping):
        given = [_own(model, {"name": str(name)}) for name, model in models.items()]
    else:
        many = isinstance(models, list | tuple) and not _is_pair(models)
        given = [_own(model, {}) for model in (models if many else [models])]  # type: ignore[attr-defined]
    if not given:
        raise EpsballError("Name at least one model.")
    if shared.get("weights") is not None and (len(given) > 1 or "weights" in given[0][1]):
        raise EpsballError("Give each model its own weights, as MODEL@WEIGHTS, and no --weights.")
    merged = [shared | own for _, own in given]
    choices = [
        [str(keywords.pop("name"))] if "name" in keywords else _names(model, keywords)
        for (model, _), keywords in zip(given, merged, strict=True)
    ]
    return list(map(Named, told_apart(choices), [model for model, _ in given], merged))


def told_apart(choices: Sequence[Sequence[str]]) -> list[str]:
    """A different name for each thing, from its choices, which come shortest first.

    Things that share a name take the next choice in which they differ, or else a number.
    """
    names = [choice[0] for choice in choices]
    for level in range(1, max(map(len, choices), default=0)):
        further = [choice[min(level, len(choice) - 1)] for choice in choices]
        versions = Counter(name for name, _ in set(zip(names, further, strict=True)))
        names = [new if versions[old] > 1 else old for old, new in zip(names, further, strict=True)]
    counts, taken = Counter(names), set(names)
    for place, name in enumerate(names):
        if counts[name] > 1:
            numbered = (f"{name} #{number}" for number in range(1, 2 * len(names) + 1))
            names[place] = next(choice for choice in numbered if choice not in taken)
            taken.add(names[place])
    return names


def endings(path: str | os.PathLike[str]) -> list[str]:
    """Names for a path: its last part, then its last two, and so on."""
    parts = Path(os.path.abspath(path)).parts[1:]  # noqa: PTH100
    return ["/".join(parts[start:]) for start in reversed(range(len(parts)))] or [str(path)]


def folder_name(place: int, name: str) -> str:
    """A folder for the thing at `place` from 0, which is safe whatever its name holds."""
    return f"{place + 1}-{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:60]}".rstrip("-")


def check_no_others(folder: Path, named: Sequence[Named]) -> None:
    """Refuses a folder with the runs of other models, whose tables would be written over."""
    own = {folder_name(place, one.name) for place, one in enumerate(named)}
    for other in sorted(folder.glob("[0-9]*-*")):
        if other.name not in own and any(other.glob("**/outcomes/*.json")):
            raise EpsballError(
                f"{folder} holds a study of other models, such as {other.name}. "
                "Name them first, in their order, or choose another folder."
            )


def _is_pair(model: object) -> bool:
    return isinstance(model, tuple) and len(model) == 2 and isinstance(model[1], Mapping)


def _own(model: Any, fixed: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    model, own = (model[0], dict(model[1])) if _is_pair(model) else split_model(model)
    check_own(own)
    return model, own | fixed


def _names(model: object, keywords: dict[str, Any]) -> list[str]:
    if not isinstance(model, str | os.PathLike):
        names = [getattr(model, "__name__", type(model).__name__)]
    elif os.path.exists(spec := os.fspath(model)) or os.path.isfile(spec.rpartition(":")[0]):  # noqa: PTH110, PTH113
        names = endings(spec)
    else:
        names = [spec]
    if (weights := keywords.get("weights")) is None:
        return names
    stem = weights if Path(weights).is_dir() else os.path.splitext(weights)[0]  # noqa: PTH122
    places, key = endings(stem), keywords.get("weights_key")
    # Padded, so that every model's choices of one kind come at the same level.
    places += places[-1:] * (DEEPEST - len(places))
    return [*places[:DEEPEST], f"{names[0]}@{places[0]}", f"{places[0]} ({key or 'default'})"]
