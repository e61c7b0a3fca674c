"""Atomic writes and versioned reads, for every stored format."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import safetensors
from pydantic import BaseModel, ConfigDict, ValidationError

from epsball import limits
from epsball.errors import EpsballError


class OtherVersion(EpsballError):
    """A file that is not damaged, but that another epsball wrote."""


def write_atomically(path: Path, content: bytes | str) -> None:
    """After a crash, `path` holds either all of its old content or all of the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise EpsballError(f"Cannot write {path}: {error.strerror}.") from None


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EpsballError(f"Cannot write to {path}: {error.strerror}.") from None
    return path


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise EpsballError(f"Cannot read {path}: {error.strerror}.") from None


def check_version(path: Path, metadata: Mapping[str, str]) -> None:
    """Refuses a safetensors file in another version of the format that `metadata` names."""
    name, _, version = metadata["format"].partition(" ")
    # What is wrong with a file that cannot be opened is for its reader to say.
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        found, _, found_version = (file.metadata() or {}).get("format", "").partition(" ")
        if found == name and found_version != version:
            raise _other_version(path, name, found_version, version)


def _other_version(path: Path, name: str, found: object, known: object) -> OtherVersion:
    return OtherVersion(
        f"{path} has version {found!s:.20} of the {name} format, and this epsball reads version "
        f"{known}. Upgrade epsball."
    )


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"]))
    reason = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {reason}" if where else reason


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Versioned(Strict):
    """A JSON file that names its format and that format's version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]

    def content(self) -> dict[str, object]:
        return {"format": self.FORMAT, "version": self.VERSION, **self.model_dump(mode="json")}

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.content(), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.parse(limits.RECORD.read(path), path)
        except OSError as error:
            raise EpsballError(f"Cannot read {path}: {error.strerror}.") from None

    @classmethod
    def parse(cls, text: bytes | str, path: Path) -> Self:
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise EpsballError(f"{path} is damaged: {error}.") from None
        if not isinstance(content, dict) or content.pop("format", None) != cls.FORMAT:
            raise EpsballError(f"{path} is not an {cls.FORMAT} file.")
        if (version := content.pop("version", None)) != cls.VERSION:
            raise _other_version(path, cls.FORMAT, version, cls.VERSION)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise EpsballError(f"{path} is damaged: {first_problem(error)}.") from None
