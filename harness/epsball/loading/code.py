"""Builds a model from the user's own code."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from epsball.errors import EpsballError, brief, unknown
from epsball.loading.functions import FunctionModel


def from_code(spec: str) -> tuple[nn.Module, dict[str, Any]]:
    """The model that `file.py:callable` or `package.module:callable` names, and its origin."""
    source, _, attribute = spec.rpartition(":")
    path = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise EpsballError(f"There is no file {source}.")
    with _importing_from(path.parent if path else Path.cwd()):
        try:
            code = _import_file(path) if path else importlib.import_module(source)
        except (Exception, SystemExit) as error:
            raise EpsballError(f"{source} failed to import: {brief(error)}") from error
        try:
            factory = attrgetter(attribute)(code)
        except AttributeError:
            names = [name for name, value in vars(code).items() if callable(value)]
            raise unknown(f"callable in {source}:", attribute, names) from None
        origin = {
            "name": f"{path.name if path else source}:{attribute}",
            "spec": f"{path or source}:{attribute}",
        }
        module = FunctionModel(factory) if _takes_images(factory) else built_by(spec, factory)
        return module, origin


def _takes_images(function: object) -> bool:
    """Whether it needs just one argument, and so is the model itself rather than its builder."""
    if not isinstance(function, FunctionType | MethodType | partial):
        return False
    parameters = inspect.signature(function).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return len(needed) == 1


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets a model's file import its neighbours, as it could when run as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _import_file(path: Path) -> ModuleType:
    name = f"_epsball_model_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Compiled afresh, since cached bytecode can outlive an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def built_by(name: str, factory: Any) -> nn.Module:
    try:
        module = factory if isinstance(factory, nn.Module) else factory()
    except EpsballError:
        raise
    except Exception as error:
        raise EpsballError(f"Building the model {name} failed: {brief(error)}") from error
    if isinstance(module, FunctionType | MethodType | partial):
        return FunctionModel(module)
    if not isinstance(module, nn.Module):
        raise EpsballError(f"{name} must return an nn.Module, not {type(module).__name__}.")
    return module
