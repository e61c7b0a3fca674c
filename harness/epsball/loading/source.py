"""A digest of someone's Python objects: their source, and the plain values that steer it."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType

from epsball.records.terms import digest_of

LIBRARIES = {"abc", "builtins", "epsball", "torch"}
STORES = {"STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"}
MOST_ITEMS = 16


def source_digest(things: Iterable[object]) -> str:
    """Follows functions as far as their own package. State that they change, it leaves out."""
    walk = _Walk()
    for thing in things:
        walk.visit(thing)
    settings = [(name, value) for name, value in walk.values if name not in walk.assigned]
    return digest_of([walk.sources, settings])


class _Walk:
    def __init__(self) -> None:
        self.sources: list[str] = []
        self.values: list[tuple[str, str]] = []
        self.assigned = {"training"}
        self._seen: dict[int, object] = {}

    def visit(self, thing: object) -> None:
        if id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing  # Holding it keeps its id unique.
        if isinstance(thing, partial):
            self._hold({"": thing.args, **thing.keywords})
            self.visit(thing.func)
        elif inspect.ismethod(thing):
            self.visit(thing.__self__)
        elif inspect.isfunction(thing):
            self._function(thing)
        elif inspect.isclass(thing):
            for owner in thing.__mro__:
                if _package(owner) not in LIBRARIES:
                    own = vars(owner).items()
                    self._hold({k: v for k, v in own if callable(v) or not k.startswith("__")})
        else:
            self.visit(type(thing))
            self._hold(getattr(thing, "__dict__", {}))

    def _function(self, function: FunctionType) -> None:
        try:
            self.sources.append(inspect.getsource(function))
        except OSError:  # It was typed at a prompt, or made by a dataclass.
            self.sources.append(function.__qualname__)
        names: dict[str, object] = {}
        for code in _nested(function.__code__):
            names |= {
                n: function.__globals__[n] for n in code.co_names if n in function.__globals__
            }
            if function.__name__ != "__init__":
                self.assigned |= {i.argval for i in dis.Bytecode(code) if i.opname in STORES}
        self._hold({"": function.__defaults__, **inspect.getclosurevars(function).nonlocals})
        own = _package(function)
        self._hold({n: v for n, v in names.items() if not callable(v) or _package(v) == own})

    def _hold(self, held: dict[str, object]) -> None:
        for name, value in held.items():
            value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
            if _plain(value):
                self.values.append((name, repr(value)))
            elif callable(value) and not _is_library(value):
                self.visit(value)


def _plain(value: object) -> bool:
    if isinstance(value, tuple):
        return len(value) <= MOST_ITEMS and all(map(_plain, value))
    return isinstance(value, int | float | str | None)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_library(value: object) -> bool:
    return inspect.isroutine(value) and _package(value) in LIBRARIES
