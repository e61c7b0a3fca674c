"""Checks that the studies share, all made before any work."""

from collections.abc import Iterable, Iterator, Sequence
from inspect import signature
from typing import Any

from torch import nn

from epsball.errors import EpsballError
from epsball.evaluation.defenses import resolve_defenses
from epsball.evaluation.plan import listed
from epsball.evaluation.setting import Setting, opened
from epsball.evaluation.stored import is_run
from epsball.options import pieces
from epsball.records.run import DataRecord
from epsball.studies.several import Named


def check_data(data: object) -> None:
    """Refuses a second model or run in the place of the data."""
    if isinstance(data, nn.Module) or is_run(data):
        raise EpsballError(
            "The second argument is the data. Give several models or runs as one list: [a, b]."
        )


def numbers(given: Any) -> list[Any]:
    """One number, any array or iterable of them, or text such as `2/255,4/255`, as a list."""
    if isinstance(given, str):
        return pieces(given)
    values = _plain(given)
    return list(map(_plain, values if isinstance(values, Iterable) else listed(values)))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def rehearsed(models: Sequence[Named], data: object) -> Iterator[tuple[Setting, DataRecord]]:
    """Loads each model in turn. Of several, each is also tried on a few images."""
    loading = signature(opened).parameters
    for one in models:
        keywords = {key: value for key, value in one.keywords.items() if key in loading}
        with opened(one.model, data, **keywords) as setting:
            if len(models) > 1:
                steps = listed(one.keywords.get("defenses"))
                defenses = resolve_defenses(steps, None, setting.registry)
                try:
                    setting.study(defenses)
                except EpsballError as error:
                    raise type(error)(f"{one.name}: {error}") from error
            found = setting, setting.data
        yield found
