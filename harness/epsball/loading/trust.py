"""Remembers which model code this user has run, so that their own runs verify without a flag.

A record names the code that builds its model. In a stranger's record that could be anything, so
it runs only if this user has named the same code to `evaluate`, or says so explicitly.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path


def remember(spec: str | None) -> None:
    # Without a writable home, `verify` only asks for its flag.
    if spec is not None:
        with suppress(OSError):
            _marker(spec).parent.mkdir(parents=True, exist_ok=True)
            _marker(spec).touch()


def remembered(spec: str) -> bool:
    return _marker(spec).exists()


def _marker(spec: str) -> Path:
    # A module is looked for in the working folder, so elsewhere its name may mean other code.
    place = "" if Path(spec).is_absolute() else Path.cwd()
    name = hashlib.sha256(f"{place}\0{spec}".encode(errors="replace")).hexdigest()
    return user_state_path("epsball") / "own-models" / name
