"""Reads a recipe from TOML or a mapping, applies overrides, and words what is wrong with it."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from epsball import limits
from epsball.errors import EpsballError, unknown
from epsball.registry import Registry
from epsball.training.recipe import Recipe, Stage

RecipeSource = str | os.PathLike[str] | Mapping[str, object]


def read_recipe(source: RecipeSource, overrides: Mapping[str, object]) -> Recipe:
    """Stage settings at the top are every stage's defaults. An override of one sets it in all."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise EpsballError(f"A recipe is a TOML file or a mapping, not {type(source).__name__}.")
    top = dict(source) if isinstance(source, Mapping) else _read_toml(Path(source))
    listed = top.pop("stages", [{}])
    if not isinstance(listed, list | tuple) or not all(isinstance(s, Mapping) for s in listed):
        raise EpsballError("In the recipe, write each stage as a [[stages]] table.")
    stages = [dict(stage) for stage in listed]
    for key, value in overrides.items():
        _override(top, stages, str(key), value)
    _refuse_unknown(top, "recipe key", [*Recipe.model_fields, *Stage.model_fields])
    for number, stage in enumerate(stages, 1):
        for key in stage.keys() & Recipe.model_fields.keys():
            raise EpsballError(f"{key} belongs at the top of the recipe, above any [[stages]].")
        _refuse_unknown(stage, f"key in stage {number}:", Stage.model_fields)
    shared = {key: top.pop(key) for key in top.keys() & Stage.model_fields.keys()}
    try:
        return Recipe.model_validate({**top, "stages": [shared | stage for stage in stages]})
    except ValidationError as error:
        raise EpsballError(f"In the recipe, {_problem(error, stages)}.") from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, object]:
    """Each `key=value`, with the value read as TOML where it is that, and as text otherwise."""
    overrides: dict[str, object] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise EpsballError(f"Write the override {assignment!r} as key=value.")
        try:
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            overrides[key] = text
    return overrides


def _read_toml(path: Path) -> dict[str, Any]:
    """The file's keys. The files that it names are taken from its own folder."""
    try:
        top = tomllib.loads(limits.RECIPE.read(path).decode("utf-8-sig"))
    except OSError as error:
        raise EpsballError(f"Cannot read the recipe {path}: {error.strerror}.") from None
    except UnicodeError:
        raise EpsballError(f"{path} is not UTF-8 text, as TOML requires. Save it so.") from None
    except (ValueError, RecursionError) as error:
        raise EpsballError(
            f'{path} is not valid TOML: {error}. Names and fractions need quotes, as in "8/255".'
        ) from None
    for key in ("model", "weights", "dataset"):
        if isinstance(named := top.get(key), str) and _is_file(key, named, path.parent):
            # Unlike `Path.expanduser`, this leaves the name of an unknown user alone.
            top[key] = str(path.parent / os.path.expanduser(named))  # noqa: PTH111
    return top


def _is_file(key: str, named: str, folder: Path) -> bool:
    """Whether `named` is a file or a folder, and not a registered name or a module."""
    if "\0" in named:
        raise EpsballError(f"In the recipe, {key} holds a null character.")
    if key == "weights" or ".py:" in named:
        return True
    name = named.partition(":")[0].strip()
    # Unlike `Path.exists`, this takes a name that is too long for a file.
    there = bool(name) and os.path.exists(folder / name)  # noqa: PTH110
    module = key == "model" and ":" in named
    return there and not module and not Registry().matches(f"{key}s", name)


def _override(top: dict[str, Any], stages: list[dict[str, Any]], key: str, value: object) -> None:
    if not key.startswith("stages"):
        top[key] = value
        for stage in stages:
            stage.pop(key, None)
        return
    number, _, name = key.removeprefix("stages.").partition(".")
    if not (name and number in map(str, range(1, len(stages) + 1))):
        raise EpsballError(f"Write {key} as stages.N.KEY, with N from 1 to {len(stages)}.")
    stages[int(number) - 1][name] = value


def _refuse_unknown(given: Iterable[object], what: str, known: Iterable[str]) -> None:
    names = list(known)
    for key in given:
        if key not in names:
            raise unknown(what, str(key), names)


def _problem(error: ValidationError, stages: list[dict[str, Any]]) -> str:
    problem = error.errors()[0]
    place, stage = problem["loc"], ""
    if place[0] == "stages" and len(place) > 1:
        stage = f" in stage {int(place[1]) + 1}" if len(stages) > 1 else ""
        place = place[2:]
    reason = problem["msg"].removeprefix("Value error, ")
    if not place:
        return reason + stage
    if problem["type"] == "missing":
        return f"{place[0]} is missing{stage}"
    return f"{place[0]} is {problem['input']!r}{stage}: {reason[0].lower()}{reason[1:]}"
