"""`epsball.corruptions`."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from epsball.corruption import SEVERITIES
from epsball.errors import EpsballError
from epsball.evaluation.checks import check_chance, check_declared
from epsball.evaluation.defenses import resolve_defenses
from epsball.evaluation.plan import listed
from epsball.evaluation.progress import Progress
from epsball.evaluation.run import environment_of
from epsball.evaluation.setting import opened
from epsball.options import check_keywords
from epsball.records.corruptions import (
    CLEAN,
    MOST_VERDICTS,
    RECORD_FILE,
    CorruptionRecord,
    Marks,
    Outcome,
)
from epsball.records.locking import locked
from epsball.records.terms import first_change
from epsball.registry import Registry
from epsball.reporting.report import Out, check_destination
from epsball.studies.arguments import check_data, numbers
from epsball.studies.corruption_files import Published
from epsball.studies.corruption_report import CorruptionReport, heat_maps
from epsball.studies.corruption_scoring import Panel, convened
from epsball.studies.corruption_sources import Generated
from epsball.studies.several import several

SEARCH_FLAGS = {"probabilities"}
"""Findings about a model that concern only attacks."""


def corruptions(
    models: object,
    data: object = None,
    *,
    corruptions: object = None,
    severities: Sequence[int] | int | None = None,
    published: str | os.PathLike[str] | None = None,
    defenses: object = None,
    out: Out = None,
    plot_format: str = "png",
    progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> CorruptionReport:
    """Measures accuracy on corrupted images, for each corruption and severity.

    Args:
        models: One model, a list, or a dict from names to models. All see the same images.
        data: The clean examples, as for `evaluate`. With `published` they are optional.
        corruptions: Names, `Corruption`s or functions; by default the 15 common ones.
        severities: Some of 1 to 5; by default all.
        published: The folder of CIFAR-10-C or ImageNet-C, to read in place of generating images.
        defenses: Transformations to put in front of every model.
        out: A folder for the record, the tables and the heat map. One that holds this run gives
            it back, and one that holds another is refused.
        plot_format: `png`, `svg` or `pdf`.
        progress: Called with a `Progress` after each cell of each shard.
        settings: `n`, `seed`, `device`, `batch_size`, `weights`, `mean` and the other keywords
            with which `evaluate` loads a model.
    """
    _check_call(data, settings)
    if corruptions is not None and not listed(corruptions):
        raise EpsballError("The list of corruptions is empty.")
    named, chosen = several(models, **settings), (listed(corruptions), _severities(severities))
    source = Generated(*chosen) if published is None else Published(published, *chosen)
    defending = resolve_defenses(listed(defenses), None, Registry())
    plots = heat_maps(len(named))
    path = check_destination(out, plot_format, ["corruptions", "means"], plots) / RECORD_FILE
    clean = data is not None or published is None
    if isinstance(source, Published) and not clean:
        data = source.data
    lock = nullcontext() if out is None else locked(path.parent)
    with lock, convened(named, data, defending) as panel:
        first, about = panel.settings[0], panel.models
        if isinstance(source, Published):
            for subject in panel.subjects:
                source.check_classes(subject.classes)
        described, n = source.describe(first.examples), len(first.examples)
        fixed = {"data": first.data, "clean": clean, "source": described, "seed": first.seed}
        fixed |= {"defenses": defending.records, "shard_size": first.shard_size}
        identities = [(m.name, model) for m, model in zip(named, about, strict=True)]
        stored = None if out is None else _stored(path, fixed, identities)
        cells = [CLEAN] * clean + described.cells
        if len(cells) * n > MOST_VERDICTS:
            raise EpsballError(
                f"A run holds {MOST_VERDICTS:,} verdicts a model. Use fewer examples."
            )
        marks = np.zeros((len(named), len(cells), n), bool)
        for start in range(0, n, first.shard_size):
            stop = min(n, start + first.shard_size)
            for row, found in enumerate(panel.cells(source, cells, start)):
                marks[:, row, start:stop] = found
                if cells[row] == CLEAN and not defending:
                    _check_declared(panel, marks[:, 0, :stop])
                if progress:
                    done = start + (stop - start) * (row + 1) / len(cells)
                    progress(Progress(done / n, None, cells[row][0]))
            if stored:  # A record cannot tell that code has changed, but its first shard can.
                _check_same(path, stored, marks[..., :stop])
                return CorruptionReport(stored).save(out, plot_format)
        outcomes = [_outcome(panel, i, m.name, marks[i], clean) for i, m in enumerate(named)]
        record = CorruptionRecord.model_validate(fixed | {"outcomes": outcomes})
        return CorruptionReport(record).save(out, plot_format)


def _check_call(data: object, settings: dict[str, Any]) -> None:
    check_keywords(settings, corruptions, opened)
    check_data(data)


def _severities(given: object) -> list[int]:
    chosen = SEVERITIES if given is None else numbers(given)
    if not chosen or any(isinstance(s, bool) or s not in SEVERITIES for s in chosen):
        raise EpsballError(f"Severities are whole numbers from 1 to 5, not {given!r}.")
    return [severity for severity in SEVERITIES if severity in chosen]


def _check_declared(panel: Panel, clean: Marks) -> None:
    for setting, marks in zip(panel.settings, clean, strict=True):
        if setting.examples.name and setting.examples.name == setting.loaded.dataset:
            check_declared(setting.loaded.clean_accuracy, int(marks.sum()), len(marks))


def _outcome(panel: Panel, place: int, name: str, marks: Marks, clean: bool) -> Outcome:
    subject = panel.subjects[place]
    if clean:
        check_chance(subject.findings, marks[0].mean(), marks.shape[1], subject.classes)
    flags = [flag for code, flag in subject.findings.flags.items() if code not in SEARCH_FLAGS]
    about = {"model": panel.models[place], "environment": environment_of(subject)}
    return Outcome.of(marks, clean, name=name, flags=flags, **about)


def _stored(path: Path, fixed: dict[str, Any], models: list[Any]) -> CorruptionRecord | None:
    """The record at `path`, if there is one. That of another run is refused."""
    if not path.exists():
        return None
    record = CorruptionRecord.load(path)
    before = _terms(dict(record), [(outcome.name, outcome.model) for outcome in record.outcomes])
    if change := first_change(before, _terms(fixed, models)):
        raise _taken(path, change)
    return record


def _terms(fixed: dict[str, Any], models: list[Any]) -> dict[str, object]:
    return {
        "source": fixed["source"].kind,
        "seed": fixed["seed"],
        "n": fixed["data"].n,
        "shard_size": fixed["shard_size"],
        "the examples": (fixed["data"], fixed["clean"]),
        "the corruptions": fixed["source"],
        "the defenses": fixed["defenses"],
        "the models": models,
    }


def _check_same(path: Path, stored: CorruptionRecord, marks: Marks) -> None:
    for place, found in enumerate(marks):
        if not np.array_equal(stored.marks(place)[:, : found.shape[1]], found):
            raise _taken(path, "the verdicts differ")


def _taken(path: Path, change: str) -> EpsballError:
    return EpsballError(f"{path.parent} holds another run: {change}. Choose another folder.")
