"""The list of what reports wrote into a folder, so that they replace no one else's files."""

import hashlib
import itertools
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from epsball.errors import EpsballError, some
from epsball.records.files import OtherVersion, Versioned, file_digest, write_atomically
from epsball.records.plots import FORMATS

LIST_FILE = ".epsball-files.json"
SUFFIXES = {f".{kind}" for kind in (*FORMATS, "csv", "md", "json")}
"""Of the files that a report may leave behind."""

log = logging.getLogger("epsball")


class Written(Versioned):
    FORMAT = "epsball-files"
    VERSION = 1

    files: dict[str, list[str]]
    """Each file's digest. While it is being replaced it has two, so that a crash disowns none."""

    @classmethod
    def of(cls, folder: Path) -> Self:
        """A list that is missing or damaged vouches for nothing."""
        try:
            return cls.load(folder / LIST_FILE)
        except OtherVersion:
            raise
        except EpsballError:
            return cls(files={})

    def owns(self, path: Path) -> bool:
        return path.name in self.files and _digest(path) in self.files[path.name]


def check_free(folder: Path, names: Iterable[str], summary: str) -> None:
    """Refuses, before the work, files that are sure to be in the way.

    A report's `summary` that is not listed may have come, with the rest, from this very command.
    Only the finished report can tell.
    """
    written = Written.of(folder)
    if summary not in written.files and os.path.lexists(folder / summary):
        names = [name for name in names if name in written.files]
    paths = [folder / name for name in names]
    if taken := [path for path in paths if os.path.lexists(path) and not written.owns(path)]:
        raise EpsballError(f"{_refusal(taken)} Move that away, or choose another folder.")


def write_files(folder: Path, files: Mapping[str, bytes], stems: Collection[str] = ()) -> None:
    """Writes `files`, and removes the earlier ones whose stems match the patterns `stems`.

    If someone else's file is in the way, they all go into a new folder, which the error names.
    """
    written = Written.of(folder)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    due = [folder / name for name in files if _digest(folder / name) != digests[name]]
    if taken := [path for path in due if os.path.lexists(path) and not written.owns(path)]:
        places = (folder / f"new-{number}" for number in itertools.count(1))
        write_files(spare := next(itertools.filterfalse(os.path.lexists, places)), files)
        raise EpsballError(f"{_refusal(taken)} The new files are in {spare}.")
    if due:
        _amend(folder, {p.name: [*written.files.get(p.name, ()), digests[p.name]] for p in due})
    for path in due:
        write_atomically(path, files[path.name])
    earlier = [
        path
        for path in sorted(folder.iterdir())
        if path.name not in files
        and path.suffix in SUFFIXES
        and any(fnmatchcase(path.stem, stem) for stem in stems)
    ]
    if kept := [path for path in earlier if not (written.owns(path) and _removed(path))]:
        log.warning("Not part of this report, and left alone: %s.", some(map(str, kept)))
    _amend(folder, {path.name: [] for path in earlier} | {n: [d] for n, d in digests.items()})


def _amend(folder: Path, changes: Mapping[str, list[str]]) -> None:
    before = Written.of(folder).files
    after = {name: digests for name, digests in sorted({**before, **changes}.items()) if digests}
    if after != before:
        Written(files=after).save(folder / LIST_FILE)


def _digest(path: Path) -> str | None:
    return file_digest(path) if path.is_file() and os.access(path, os.R_OK) else None


def _removed(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True


def _refusal(taken: list[Path]) -> str:
    return f"This would replace {some(map(str, taken))}, which epsball did not write as it is now."
