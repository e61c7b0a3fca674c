"""A digest of someone's Python objects: their source, and the plain values that steer it."""

import dis
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
            held, torchs = getattr(thing, "__dict__", {}), _package(type(thing)) == "torch"
            self._hold({k: v for k, v in held.items() if not (torchs and k.startswith("_"))})

    def _function(self, function: FunctionType) -> None:
        try:
            self.sources.append(inspect.getsource(function))
        except Exception:  # It was typed at a prompt, or made by a dataclass.
            self.sources.append(function.__qualname__)
        names: dict[str, object] = {}
        for code in _nested(function.__code__):
            names |= {
                n: function.__globals__[n] for n in code.co_names if n in function.__globals__
            }
            if function.__name__ != "__init__":
                self.assigned |= {i.argval for i in dis.Bytecode(code) if i.opname in STORES}
        self._hold({"": function.__defaults__})
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # The variable has not been set yet.
                self._hold({name: cell.cell_contents})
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
    """Where it was written. A wrapper's `__module__` is that of the function that it wraps."""
    own = thing.__globals__.get("__name__") if inspect.isfunction(thing) else None
    return str(own or getattr(thing, "__module__", "")).partition(".")[0]


def _is_library(value: object) -> bool:
    """torch's own callables, such as a compiler's, hold values that differ in every process."""
    return _package(value) in (LIBRARIES if inspect.isroutine(value) else {"torch"})
