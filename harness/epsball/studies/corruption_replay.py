"""Computes part of a stored run on corruptions again."""

import math
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from epsball.errors import EpsballError
from epsball.evaluation.defenses import resolve_defenses
from epsball.evaluation.plan import listed
from epsball.evaluation.verify import STANDARD_ERRORS
from epsball.options import written
from epsball.records.corruptions import Cell, CorruptionRecord
from epsball.registry import Registry
from epsball.studies.corruption_files import Published
from epsball.studies.corruption_scoring import convened
from epsball.studies.corruption_sources import Generated
from epsball.studies.several import Named

Part = tuple[Cell, int]
"""A cell, and the number of a shard."""
ROUNDING = 1e-3
"""The share of verdicts that another machine may turn, by rounding a pixel or a logit otherwise."""


@dataclass(frozen=True)
class Replay:
    """What `replay` found. It is true when the record holds."""

    compared: int
    overstated: int
    """How many verdicts are stored as correct, and are now wrong."""
    understated: int
    statistical: bool

    def __bool__(self) -> bool:
        differing = self.overstated + self.understated
        if self.statistical:  # On other draws, a verdict is as likely to turn one way as the other.
            return abs(self.overstated - self.understated) <= STANDARD_ERRORS * math.sqrt(differing)
        return differing <= ROUNDING * self.compared


def sample_parts(record: CorruptionRecord, count: int, seed: int | None = None) -> list[Part]:
    """`count` parts at random, or all if there are fewer. With no seed, none can be foreseen."""
    shards = range(-(-record.data.n // record.shard_size))
    parts = [(cell, shard) for shard in shards for cell in record.cells]
    return random.Random(seed).sample(parts, min(count, len(parts)))


def replay(
    record: CorruptionRecord,
    model: object,
    parts: Sequence[Part],
    data: object = None,
    *,
    place: int = 0,
    published: str | os.PathLike[str] | None = None,
    corruptions: object = None,
    defenses: object = None,
    **settings: Any,
) -> Replay:
    """Scores `parts` again, and compares the verdicts. It runs no code that the record names.

    Args:
        record: A run's record. Other weights, data or images than its own are refused.
        model: As for `evaluate`.
        parts: What to score, such as `sample_parts(record, 20)`.
        data: The clean examples, if they are not a registered data set.
        place: Which of the record's models this is.
        published: The folder of the published files, for a run on those.
        corruptions: The run's corruptions, if they are not registered.
        defenses: The run's transformations, if they are not registered.
        settings: `weights`, `device`, `batch_size` and the like.
    """
    about, marks, size = record.outcomes[place].model, record.marks(place), record.shard_size
    if not parts or any(
        c not in record.cells or not 0 <= s * size < record.data.n for c, s in parts
    ):
        raise EpsballError("Choose one or more of the record's own cells and shards to replay.")
    if (published is None) != (record.source.kind == "generated"):
        raise EpsballError("Give the published files for a run on them, and for no other.")
    specs = listed(corruptions) or [written(c.name, c.options) for c in record.source.corruptions]
    chosen = specs, record.source.severities
    source = Generated(*chosen) if published is None else Published(published, *chosen)
    if isinstance(source, Published) and not record.clean:
        data = source.data
    if data is None and (data := record.data.name) is None:
        raise EpsballError("This run was not on a registered data set. Give its data.")
    steps = listed(defenses) or [written(step.name, step.options) for step in record.defenses]
    defending = resolve_defenses(steps, None, Registry())
    keywords = about.model_dump(include={"weights_key", "mean", "std", "output", "threshold"})
    keywords |= settings | {"n": record.data.n, "seed": record.seed, "shard_size": size}
    compared = overstated = understated = 0
    with convened([Named(about.name, model, keywords)], data, defending) as panel:
        setting = panel.settings[0]
        for what, found, stored in (
            ("weights", panel.models[0].digest, about.digest),
            ("examples", setting.data.digest, record.data.digest),
            ("defenses", defending.records, record.defenses),
            ("corruptions", source.describe(setting.examples), record.source),
        ):
            if found != stored:
                raise EpsballError(f"The {what} are not those in the record.")
        for shard in sorted({shard for _, shard in parts}):
            cells, start = [cell for cell, of in parts if of == shard], shard * size
            for cell, (now,) in zip(cells, panel.cells(source, cells, start), strict=True):
                before = marks[record.cells.index(cell), start : start + size]
                compared += len(now)
                overstated += int((before & ~now).sum())
                understated += int((now & ~before).sum())
    return Replay(compared, overstated, understated, panel.subjects[0].random)
