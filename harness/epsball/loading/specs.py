"""`MODEL@WEIGHTS,option=value`: a model with its own weights and settings."""

import os
import re
from collections.abc import Collection
from typing import Any

from epsball import options
from epsball.errors import EpsballError, unknown

OWN = ("name", "weights", "weights_key", "mean", "std", "output", "threshold")
"""What a model may set for itself."""


def with_own(model: object, **given: Any) -> tuple[object, dict[str, Any]]:
    """The bare model, and `given` with the model's own options on top. It may set no others."""
    model, own = split_model(model)
    check_own(own, given)
    if "weights" in own and given["weights"] is not None:
        raise EpsballError("Give the weights once: as MODEL@WEIGHTS, or with --weights.")
    return model, given | own


def check_own(own: Collection[str], allowed: Collection[str] = OWN) -> None:
    for key in own:
        if key not in allowed:
            raise unknown("option of a model,", str(key), allowed)


def split_model(spec: object) -> tuple[object, dict[str, Any]]:
    """A path may hold `@`, `,` or `=` itself, so whatever exists is taken as a path.

    Nor is an `@` in square brackets a mark.
    """
    if not isinstance(spec, str):
        return spec, {}
    exists = os.path.exists
    parts = re.finditer(r"@[^@:/\\]*", spec)
    marks = [part.start() for part in parts if not exists(spec[: part.end()])]
    marks = [mark for mark in marks if spec.count("[", 0, mark) <= spec.count("]", 0, mark)]
    if not marks or exists(spec):
        return spec, {}
    model, rest = spec[: marks[0]], spec[marks[0] + 1 :]
    if not model or not rest.strip():
        raise EpsballError(f"Write {spec!r} as MODEL@WEIGHTS.")
    if exists(rest):
        return model, {"weights": rest}
    bare = rest.partition("=")[0].strip().replace("-", "_") not in OWN
    own: dict[str, Any] = options.split(f"{model.partition(':')[0]}:{'weights=' * bare}{rest}")[1]
    try:
        for key in own.keys() & {"mean", "std"}:
            own[key] = [options.number(part) for part in options.pieces(own[key])]
        if "threshold" in own:
            own["threshold"] = options.number(own["threshold"])
    except ValueError as error:
        raise EpsballError(f"In {spec!r}, {error}.") from None
    if "weights" in own:
        own["weights"] = os.path.expanduser(own["weights"])  # noqa: PTH111
    return model, own
