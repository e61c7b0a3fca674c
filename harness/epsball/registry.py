"""Finds plugins through entry points. Nothing here imports torch."""

import ast
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path

import pluggy

from epsball import hookspecs
from epsball.errors import EpsballError, PluginError, brief, unknown
from epsball.hookspecs import API_VERSION, KINDS, PROJECT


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


def _source(module: str) -> ast.Module:
    if (spec := find_spec(module)) is None:
        raise ModuleNotFoundError(f"No module named {module!r}")
    return ast.parse(Path(str(spec.origin)).read_bytes())


def _source_docstring(reference: str) -> str | None:
    module, _, attribute = reference.partition(":")
    try:
        tree = _source(module)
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
                self._claims += _claims_of(_load(point), distribution)
            except (Exception, SystemExit) as error:
                reason = str(error) if isinstance(error, EpsballError) else brief(error)
                self.broken.append(Broken(point.name, distribution, reason))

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
            raise self.unknown(what, name, (claim.name for claim in self.claims(kind)))
        return found[0]

    def unknown(self, what: str, name: str, known: Iterable[str]) -> EpsballError:
        """The error for a missing name, with the broken plugins that might have offered it."""
        message = str(unknown(what, name, known))
        for plugin in self.broken:
            message += f" The plugin {plugin.distribution} is broken ({plugin.error})."
        return EpsballError(message)


def _load(point: EntryPoint) -> object:
    """A plugin that states no version is taken to be for the first."""
    try:
        plugin = point.load()
    except Exception:
        # One for another version may not even import, so its source is asked.
        _check_version(_stated_version(point.module))
        raise
    _check_version(getattr(plugin, "EPSBALL_API", 1))
    return plugin


def _stated_version(module: str) -> object:
    with suppress(Exception):
        for node in _source(module).body:
            match node:
                case ast.Assign([ast.Name("EPSBALL_API")], ast.Constant(version)):
                    return version
    return API_VERSION


def _check_version(version: object) -> None:
    if version != API_VERSION:
        newer = isinstance(version, int) and version > API_VERSION
        raise EpsballError(
            f"it was built for plugin API {version!r}, and this epsball has API {API_VERSION}; "
            f"upgrade {'epsball' if newer else 'the plugin'}"
        )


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
            claims += [_claim(kind, name, distribution, value) for name, value in offer.items()]
    return claims


def _claim(kind: str, name: str, distribution: str, offered: object) -> Claim:
    """As in an entry point, `module:attribute [extra]` needs that extra of its distribution."""
    if isinstance(offered, str):
        offered, _, extra = offered.partition(" ")
        distribution += extra
    return Claim(kind, name, distribution, offered)
