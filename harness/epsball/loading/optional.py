"""Imports of the packages that only an extra installs."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

from epsball.errors import EpsballError, brief


def require(module: str, extra: str, unneeded: Sequence[str] = ()) -> Any:
    """Imports an optional module, or raises an `EpsballError` that names epsball's extra for it.

    Args:
        module: What to import.
        extra: The extra that installs it.
        unneeded: Modules that it imports for features that are not used. They may be missing.
    """
    absent = [name for name in unneeded if not _installed(name.partition(".")[0])]
    sys.modules.update({name: _Absent(name) for name in absent})
    try:
        return import_module(module)
    except ImportError as error:
        raise EpsballError(
            f"This needs the package {module.partition('.')[0]} ({brief(error)}). "
            f"Install it with: pip install 'epsball[{extra}]'"
        ) from None
    finally:
        for name in absent:
            del sys.modules[name]


def _installed(package: str) -> bool:
    return sys.modules.get(package) is not None or find_spec(package) is not None


class _Absent(ModuleType):
    """Can be imported from, and fails only when something in it is called."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*arguments: object, **keywords: object) -> NoReturn:
            raise ModuleNotFoundError(f"No module named {self.__name__!r}")

        return missing
