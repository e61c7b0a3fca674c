"""A method's options: typed dataclass fields, written `name:option=value,option=value`.

A value that holds commas goes in square brackets: `eot:attack=[pgd:steps=10,restarts=2]`.
"""

import dataclasses
import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import accumulate, takewhile
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from epsball import limits
from epsball.errors import EpsballError, unknown


def number(value: object) -> float:
    """A float from a number, or from text such as `0.3` or `8/255`."""
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, str) and "/" in value:
            top, bottom = value.split("/")
            return float(top) / float(bottom)
        return float(value)  # type: ignore[arg-type]
    except (ArithmeticError, TypeError, ValueError):
        raise ValueError(f"{value!r} is not a number or a fraction such as 8/255") from None


def fraction(value: float) -> str:
    """A budget as people write it: `0.3`, or `8/255` where the decimal is long."""
    halves = value * 510
    if not math.isfinite(halves):
        return f"{value:g}"
    whole = abs(halves - round(halves)) < 2e-9 and round(value, 4) != value
    return f"{round(halves) / 2:g}/255" if whole else f"{value:g}"


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(number)]


def _listed(value: object) -> object:
    if isinstance(value, str):
        return pieces(value)
    return value if isinstance(value, list | tuple) else [value]


Several = Annotated[tuple[object, ...], BeforeValidator(_listed)]
"""One thing or a list of them, written `[first,second]`."""


@dataclasses.dataclass(frozen=True)
class Options:
    """Base of every method. Fields are converted to their types and checked on construction."""

    def __post_init__(self) -> None:
        for name, adapter in _adapters(type(self)).items():  # type: ignore[arg-type]
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, adapter.validate_python(value))
            except ValidationError as error:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise EpsballError(f"Option {name}={value!r}: {reason}.") from None


@cache
def _adapters(method: type[Options]) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(method, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True)
    return {f.name: TypeAdapter(hints[f.name], config=config) for f in dataclasses.fields(method)}


def split(spec: str) -> tuple[str, dict[str, str]]:
    """The name and the options in `name:option=value,option=value`."""
    limits.SPEC.check(len(spec), f"{spec[:30]!r}...")
    limits.NESTING.check(spec.count(":"), f"{spec[:30]!r}...")
    name, _, rest = spec.partition(":")
    options: dict[str, str] = {}
    for place, part in enumerate(parts := pieces(rest)):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        key = key.replace("-", "_")
        if not equals:
            advice = _as_list(parts[place - 1], parts[place:]) if place else ""
            raise EpsballError(f"In {spec!r}, write {part!r} as option=value{advice}.")
        if key in options:
            raise EpsballError(f"In {spec!r}, the option {key} is given twice.")
        options[key] = _bare(value)
    return name.strip(), options


def _as_list(option: str, following: list[str]) -> str:
    key, _, first = option.partition("=")
    items = [first, *takewhile(lambda part: "=" not in part, following)]
    return f", or put a list in square brackets: {key}=[{','.join(items)}]"


def pieces(text: str) -> list[str]:
    """The parts of `text` between the commas that no square brackets enclose."""
    parts, depth = [""], 0
    for letter in text:
        depth = max(0, depth + (letter == "[") - (letter == "]"))
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [_bare(part.strip()) for part in parts if part.strip()]


def _bare(text: str) -> str:
    """`text` without a pair of brackets that encloses all of it."""
    depths = list(accumulate((letter == "[") - (letter == "]") for letter in text))
    enclosed = len(text) > 1 and depths[-1] == 0 and min(depths[:-1]) > 0
    return text[1:-1] if enclosed else text


def written(name: str, options: Mapping[str, object]) -> str:
    """The spec that `split` reads. Options that are None are left out."""
    given = ",".join(f"{key}={_text(value)}" for key, value in options.items() if value is not None)
    return f"{name}:{given}" if given else name


def _text(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"[{text}]" if "," in text else text


def build(name: str, offered: object, options: Mapping[str, object]) -> object:
    """What a plugin offered, with `options` set."""
    fields = dataclasses.fields(offered) if dataclasses.is_dataclass(offered) else ()
    for key in options.keys() - {field.name for field in fields}:
        raise unknown(f"option of '{name}',", key, (field.name for field in fields))
    if not dataclasses.is_dataclass(offered):
        return offered
    try:
        if isinstance(offered, type):
            return offered(**options)
        return dataclasses.replace(offered, **options)
    except (EpsballError, TypeError) as error:
        raise EpsballError(f"'{name}': {error}") from None


def check_keywords(
    given: Iterable[str], function: Callable[..., object], passed_to: Callable[..., object]
) -> None:
    """Refuses an extra keyword of `function` that `passed_to` would not take."""
    own, theirs = (inspect.signature(f).parameters.values() for f in (function, passed_to))
    known = [p.name for p in own if p.kind != p.VAR_KEYWORD]
    known += [p.name for p in theirs if p.kind == p.KEYWORD_ONLY]
    for key in given:
        if key not in known:
            raise unknown(f"keyword of {function.__name__},", key, known)


def values(method: object) -> dict[str, bool | int | float | str | None]:
    """A method's options as a record stores them."""
    if not dataclasses.is_dataclass(method):
        return {}
    found = {f.name: getattr(method, f.name) for f in dataclasses.fields(method) if f.repr}
    return {key: _stored(value) for key, value in found.items()}


def _stored(value: object) -> bool | int | float | str | None:
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, tuple):
        return ",".join(_text(_stored(item)) for item in value) or None
    return written(label(value), values(value))


def label(thing: object) -> str:
    """A short name for an object that was handed over without one."""
    name = getattr(thing, "__name__", None)
    return str(name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", type(thing).__name__).lower())
