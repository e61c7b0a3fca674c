"""Finds plugins through entry points. Nothing here imports torch."""

import ast
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

import pluggy

from epsball import hookspecs
from epsball.errors import EpsballError, PluginError, brief, unknown
from epsball.hookspecs import KINDS, PROJECT


@dataclass(frozen=True)
class Claim:
    """One name that one distribution offers."""

    kind: str
    name: str
    distribution: str
    offered: object

    @property
    def qualified(self) -> str:
        return f"{self.distribution}/{self.name}"

    def load(self) -> object:
        if not isinstance(self.offered, str):
            return self.offered
        try:
            return pkgutil.resolve_name(self.offered)
        except (Exception, SystemExit) as error:
            raise PluginError(f"'{self.qualified}' failed to import: {brief(error)}") from error

    def summary(self) -> str:
        """The docstring's first line, read from the source when the object is not yet imported."""
        lazy = isinstance(self.offered, str)
        doc = _source_docstring(str(self.offered)) if lazy else inspect.getdoc(self.offered)
        return (doc or "").partition("\n")[0]


def _source_docstring(reference: str) -> str | None:
    module, _, attribute = reference.partition(":")
    try:
        if (spec := find_spec(module)) is None:
            raise ModuleNotFoundError(f"No module named {module!r}")
        tree = ast.parse(Path(str(spec.origin)).read_bytes())
    except Exception as error:
        return f"Cannot be read ({brief(error)})"
    for node in tree.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == attribute:
            return ast.get_docstring(node)
    return None


@dataclass(frozen=True)
class Broken:
    """A plugin that could not be loaded."""

    name: str
    distribution: str
    error: str


class Registry:
    """What the installed plugins offer. A bad plugin or a contested name harms only itself."""

    def __init__(self, points: Iterable[EntryPoint] | None = None) -> None:
        self._claims: list[Claim] = []
        self.broken: list[Broken] = []
        for point in entry_points(group=PROJECT) if points is None else points:
            distribution = point.dist.name if point.dist else point.name
            try:
                self._claims += _claims_of(point.load(), distribution)
            except (Exception, SystemExit) as error:
                self.broken.append(Broken(point.name, distribution, brief(error)))

    def claims(self, kind: str) -> list[Claim]:
        return sorted((c for c in self._claims if c.kind == kind), key=lambda c: c.name)

    def matches(self, kind: str, name: str) -> list[Claim]:
        return [c for c in self.claims(kind) if name in (c.name, c.qualified)]

    def find(self, kind: str, name: str) -> Claim:
        """The one claim to `name`, which may be written `distribution/name`."""
        found = self.matches(kind, name)
        what = kind.removesuffix("s")
        if len(found) > 1:
            choices = " or ".join(f"'{claim.qualified}'" for claim in found)
            raise EpsballError(f"More than one plugin claims the {what} '{name}'. Write {choices}.")
        if not found:
            message = str(unknown(what, name, (claim.name for claim in self.claims(kind))))
            for plugin in self.broken:
                message += f" The plugin {plugin.distribution} is broken ({plugin.error})."
            raise EpsballError(message)
        return found[0]


def _claims_of(plugin: object, distribution: str) -> list[Claim]:
    # A manager for each plugin ties every name and every failure to its distribution.
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    claims = []
    for kind in KINDS:
        for offer in getattr(manager.hook, f"{PROJECT}_{kind}")():
            if not isinstance(offer, Mapping) or not all(isinstance(key, str) for key in offer):
                raise TypeError(f"{PROJECT}_{kind} must return a dict from names to objects")
            claims += [Claim(kind, name, distribution, value) for name, value in offer.items()]
    return claims
