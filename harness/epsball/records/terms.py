"""What fixes a run's result: `terms.json` in a run folder. Only the same run may continue there."""

import hashlib
import json
from collections.abc import Mapping

from pydantic import JsonValue

from epsball.records.files import Versioned

Settings = dict[str, JsonValue]
"""Options by their names, and digests by names that start with `the`."""
PROBE_TOLERANCE = 1e-3
"""How far other hardware may move a score, as a share of the largest."""


def digest_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def first_change(before: Mapping[str, object], now: Mapping[str, object]) -> str | None:
    for key in {**now, **before}:
        if before.get(key) != now.get(key):
            old, new = ("not set" if s.get(key) is None else s[key] for s in (before, now))
            return (
                f"{key} differ" if key.startswith("the ") else f"{key} was {old} and is now {new}"
            )
    return None


class Terms(Versioned):
    FORMAT = "epsball-terms"
    VERSION = 1

    settings: Settings
    probe: list[float]
    """The model's scores on a few images, which show a change that its weights do not."""
    code: dict[str, str]
    """Digests of the source of the model and of each method."""

    def change_since(self, stored: "Terms", finished: bool) -> str | None:
        """An unfinished run may go on with other code, so that a plugin can be mended."""
        if change := first_change(stored.settings, self.settings):
            return change
        slack = PROBE_TOLERANCE * max(map(abs, stored.probe), default=0)
        if any(abs(old - new) > slack for old, new in zip(stored.probe, self.probe, strict=False)):
            return "the model's outputs differ, though its weights do not"
        edited = [name for name, digest in self.code.items() if stored.code.get(name) != digest]
        return (
            f"the code of {edited[0]}, or a value that it holds, differs"
            if edited and finished
            else None
        )
