"""What to cite for a method: entries of its plugin's `citations.toml`, or else its `paper`."""

import re
import tomllib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from pydantic import Field, ValidationError

from epsball.errors import PluginError, brief
from epsball.records.files import Strict, first_problem
from epsball.registry import Claim, Registry

FILE = "citations.toml"
"""At the top of a plugin's package."""


class Citation(Strict):
    key: str = Field(pattern=r"^[A-Za-z0-9_:.-]+$")
    methods: list[str]
    """Each as `kind/name`, such as `attacks/pgd`."""
    norm: str | None = None
    """Where it applies in only one."""
    title: str
    authors: list[str] = Field(default_factory=list)
    """Each as `Family, Given`."""
    year: int | None = None
    booktitle: str | None = None
    journal: str | None = None
    paper: str | None = None
    """A web address without its scheme."""

    def __str__(self) -> str:
        families = [author.partition(",")[0] for author in self.authors]
        if not families:
            return self.paper or self.title
        names = f"{families[0]} et al." if len(families) > 2 else " and ".join(families)
        return f"{names} {self.year}" if self.year else names


class Library:
    """Reads each plugin's file once."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._files: dict[str, list[Citation]] = {}

    def cite(self, kind: str, name: str, norm: str) -> list[Citation]:
        """Nothing for a method that is not installed, or that two plugins claim."""
        claims = self.registry.matches(kind, name)
        if len(claims) != 1:
            return []
        claim, method = claims[0], f"{kind}/{claims[0].name}"
        if (package := _package(claim)) not in self._files:
            self._files[package] = _read(package)
        listed = [entry for entry in self._files[package] if method in entry.methods]
        if listed:
            return [entry for entry in listed if entry.norm in (None, norm)]
        with suppress(PluginError):
            if isinstance(paper := getattr(claim.load(), "paper", None), str) and paper:
                paper = re.sub("^https?://", "", paper)
                key = re.sub("[^A-Za-z0-9]+", "-", paper)
                return [Citation(key=key, methods=[method], title=claim.name, paper=paper)]
        return []


def _package(claim: Claim) -> str:
    offered = claim.offered
    module = offered if isinstance(offered, str) else getattr(offered, "__module__", "")
    return re.split("[.:]", module)[0]


def _read(package: str) -> list[Citation]:
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return []
    for folder in (spec and spec.submodule_search_locations) or []:
        if (path := Path(folder, FILE)).is_file():
            try:
                entries = tomllib.loads(path.read_text("utf-8-sig")).items()
                return [Citation.model_validate({**entry, "key": key}) for key, entry in entries]
            except ValidationError as error:
                raise PluginError(f"{path} is damaged: {first_problem(error)}.") from None
            except (OSError, TypeError, ValueError) as error:
                raise PluginError(f"{path} is damaged: {brief(error)}") from None
    return []
