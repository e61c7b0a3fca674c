"""Decides which of a model's files a board holds, and says how to load the model from there."""

import re
from pathlib import Path
from typing import Any

from epsball.board.folder import Board
from epsball.errors import EpsballError
from epsball.limits import MIB
from epsball.loading.exported import names_export, unpickles
from epsball.loading.models import names_code
from epsball.records.files import file_digest, write_atomically
from epsball.records.run import ModelRecord
from epsball.registry import Registry

MOST_BYTES = 2 * MIB
"""The largest file that is copied to a board."""


class Keeper:
    """Plans the copies for one entry. Nothing is written until `copy`."""

    def __init__(self, board: Board, stem: str) -> None:
        self._board, self._stem = board, stem
        self.copies: dict[str, Path] = {}

    def source(
        self, about: ModelRecord, weights: Path | None, link: str | None, recipe: Path | None
    ) -> dict[str, Any]:
        """The fields of the entry's `Source`. Weights that have a link are never copied."""
        spec, code = about.spec, None
        file = weights or (Path(about.weights) if about.weights else None)
        for given in weights, recipe:
            if given and not given.is_file():
                raise EpsballError(f"There is no file {given}.")
        runs_code = bool(spec and (unpickles(spec) or names_code(spec, Registry())))
        source, _, attribute = (spec or "").rpartition(":")
        if spec and names_export(spec):
            file, spec = file or Path(spec), None
        elif source.endswith(".py"):
            spec, name = attribute, _plain(Path(source).name)
            if not (code := self.keep(Path(source), "code", f"/{name}")):
                raise EpsballError(f"The model's code, {source}, is gone or too large to copy.")
        kept = file and not link and self.keep(file, "weights", _plain(file.suffix))
        return about.model_dump(include={"weights_key", "mean", "std", "output", "threshold"}) | {
            "spec": spec,
            "code": code,
            "runs_code": runs_code,
            "file": kept or (file and _plain(_downloaded(file, link)).lstrip("-")),
            "kept": bool(kept),
            "link": link,
            "recipe": recipe and self.keep(recipe, "recipes", _plain(recipe.suffix)),
        }

    def keep(self, file: Path, part: str, ending: str) -> str | None:
        """Where the board has or will have `file`. None if it is gone, or too large."""
        if not file.is_file():
            return None
        size, digest, folder = file.stat().st_size, file_digest(file), self._board.folder
        for held in sorted(self._board.path(part).rglob(f"*{file.suffix}")):
            if held.is_file() and held.stat().st_size == size and file_digest(held) == digest:
                return held.relative_to(folder).as_posix()
        if size > MOST_BYTES:
            return None
        if self._board.path(place := f"{part}/{self._stem}{ending}").exists():
            place = f"{part}/{self._stem}-{digest[:8]}{ending}"
        self.copies[place] = file
        return place

    def copy(self) -> None:
        for place, file in self.copies.items():
            write_atomically(self._board.path(place), file.read_bytes())


def _downloaded(file: Path, link: str | None) -> str:
    """The name that the file has for someone who follows the link."""
    name = (link or "").rpartition("/")[2]
    named = link and link.count("/") > 2 and re.fullmatch(r"\w[\w.-]{0,150}\.[a-z]+", name)
    return name if named else file.name


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)
