"""Turns a run folder into a leaderboard entry."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import ValidationError

from epsball.board import terms
from epsball.board.building import build, check_buildable
from epsball.board.folder import DEFAULT, Board, Location, Row, place_of, slug
from epsball.board.inputs import inputs_digest
from epsball.board.keeping import Keeper
from epsball.errors import EpsballError
from epsball.options import fraction
from epsball.records.corruption_entry import AnyEntry, CorruptionEntry
from epsball.records.corruptions import RECORD_FILE, CorruptionRecord, Source
from epsball.records.entry import Entry
from epsball.records.files import first_problem
from epsball.records.folder import RunFolder
from epsball.records.run import DataRecord, MethodRecord, RunRecord, ThreatRecord
from epsball.records.tracks import Track

log = logging.getLogger("epsball")


@dataclass(frozen=True)
class Added:
    """What `add` wrote."""

    path: Path
    row: Row
    copied: list[Path]


def add(
    run: Location,
    board: Location = DEFAULT,
    *,
    name: str | None = None,
    method: str | None = None,
    architecture: str | None = None,
    extra_data: bool | None = False,
    credit: str | None = None,
    link: str | None = None,
    weights: Location | None = None,
    weights_link: str | None = None,
    recipe: Location | None = None,
    of: str | None = None,
    replace: bool = False,
) -> Added:
    """Stores a run as an entry, and rebuilds the pages. It loads no model.

    Args:
        run: The folder that `evaluate` or `corruptions` wrote.
        board: The board's folder, which is made if need be.
        name: The row's name; by default the model's.
        method: How the model was trained or defended.
        architecture: By default the model's name in the run.
        extra_data: Whether it was trained on more than the data set's training split, if known.
        credit: Who made the model.
        link: The address of its paper or its project.
        weights: The weights file, if it has moved.
        weights_link: Where to download the weights, which are then not copied to the board.
        recipe: The training recipe, which stands in for weights that cannot be had.
        of: Which model to list, from a run of several on corruptions.
        replace: Replace another entry of the same name and standing.
    """
    chosen, folder, record = Board(board), RunFolder(Path(run)), _read(Path(run), of)
    if isinstance(record, RunRecord):
        about, track = record.model, _track(chosen, record.data, record.threat)
    else:
        about, track = record.outcomes[0].model, _track(chosen, record.data, record.source)
        name = record.outcomes[0].name if name is None else name
    _check_links(link, weights_link)
    if weights is None and about.weights and _newer(Path(about.weights), Path(run)):
        raise EpsballError(
            f"{about.weights} has been written since the run. If it still holds the same weights, "
            "name it with --weights."
        )
    keeper = Keeper(chosen, slug(name := about.name if name is None else name)[:100])
    moved, recipe = (None if path is None else Path(path) for path in (weights, recipe))
    framed = record.data.name and not track.data_digest and terms.portable(record.data.name)
    fields = {
        "name": name,
        "method": method,
        "architecture": about.name[:120] if architecture is None else architecture,
        "extra_data": extra_data,
        "credit": credit,
        "link": link,
        "track": track.name,
        "n": record.data.n,
        "model": keeper.source(about, moved, weights_link, recipe),
        "defenses": list(map(without_folders, record.defenses)),
        "dataset": framed or None,
        "random": about.random,
        "seed": record.seed,
        "shard_size": record.shard_size,
        "weights_digest": about.digest,
        "data_digest": record.data.digest,
    }
    try:
        if isinstance(record, RunRecord):
            entry: AnyEntry = Entry.model_validate(fields | _attacked(record, folder, keeper))
        else:
            entry = CorruptionEntry.model_validate(fields | _corrupted(record))
    except ValidationError as error:
        raise EpsballError(f"The entry cannot be made: {first_problem(error)}.") from None
    terms.check_belongs(entry, track)
    place = place_of(entry, bool(terms.shortfall(entry, track) or terms.outdated(entry, track)))
    row, path = chosen.listed(place, entry), chosen.path(place)
    if path.exists() and not replace and chosen.row(place).entry != entry:
        raise EpsballError(
            f"{path} already holds another run. Choose another --name, or add --replace."
        )
    check_buildable(chosen, replacing=place)
    keeper.copy()
    entry.save(path)
    build(board)
    if related := Board(board).related(row):
        log.warning(
            "Its figure does not count %d challenges that may break it. `leaderboard check` tries "
            "their inputs, and stores what holds.",
            len(related),
        )
    return Added(path, row, [chosen.folder / copy for copy in keeper.copies])


def without_folders(method: MethodRecord) -> MethodRecord:
    # A Windows path splits at both kinds of slash.
    options = {
        key: PureWindowsPath(value).name if isinstance(value, str) else value
        for key, value in method.options.items()
    }
    return MethodRecord(name=method.name, version=method.version, options=options)


def _check_links(link: str | None, weights_link: str | None) -> None:
    if any(re.match(r"\w+://[^/]*@", address or "") for address in (link, weights_link)):
        raise EpsballError("A link would be published, so it cannot hold a user or a password.")
    if weights_link and weights_link.startswith("http://"):
        raise EpsballError("The link to the weights must be an https:// address.")


def _newer(file: Path, run: Path) -> bool:
    records = [path for path in (run / RECORD_FILE, RunFolder(run).record_path) if path.exists()]
    return file.is_file() and file.stat().st_mtime > records[0].stat().st_mtime


def _read(run: Path, of: str | None) -> RunRecord | CorruptionRecord:
    if (run / RECORD_FILE).exists():
        found = CorruptionRecord.load(run / RECORD_FILE)
        names = [outcome.name for outcome in found.outcomes]
        if of not in names and (of is not None or len(names) > 1):
            raise EpsballError(f"Choose one of the run's models with --of: {', '.join(names)}.")
        if not (found.clean and found.source.complete):
            raise EpsballError(
                f"{run} is not the whole benchmark: the clean images (--dataset), and the 15 "
                "common corruptions as they come, at all 5 severities."
            )
        return found.alone(0 if of is None else names.index(of))
    record = RunFolder(run).read_record()
    if not record.attacked:
        raise EpsballError(f"No attack ran in {run}. Make the entry from `epsball evaluate`.")
    if record.curve:
        raise EpsballError(f"{run} is a curve. Make the entry from `epsball evaluate`.")
    if record.robust_accuracy is None:
        raise EpsballError(f"{run} is a targeted run, so it has no robust accuracy to list.")
    if record.model.vote:
        raise EpsballError(
            f"{run} measured the classifier that '{record.model.vote}' makes of the model, and "
            "the leaderboard lists only models themselves."
        )
    return record


def _track(board: Board, data: DataRecord, threat: ThreatRecord | Source) -> Track:
    for track in board.tracks.values():
        if terms.has_examples(track, data) and terms.has_threat(track, threat):
            return track
    under = "with those corruptions"
    if isinstance(threat, ThreatRecord):
        under = f"at {threat.norm} {fraction(threat.eps)}"
    known = "; ".join(f"{t.title} ({t.dataset})" for t in board.tracks.values())
    raise EpsballError(
        f"No track is for {data.name or 'your own data'} {under}. The tracks are: {known}."
    )


def _attacked(record: RunRecord, folder: RunFolder, keeper: Keeper) -> dict[str, Any]:
    """Checks the evidence against the record."""
    shards = folder.read_shards(record)
    unbroken = [flag for shard in shards for flag in shard["distance"].isinf().tolist()]
    if unbroken != [letter in "co" for letter in record.verdicts]:
        raise EpsballError(f"The verdicts in {folder.record_path} do not match the stored inputs.")
    same = {"threat", "clean_accuracy", "robust_accuracy", "flags", "cost", "environment"}
    fields = record.model_dump(include={*same, "verdicts"})
    if guard := record.detection:
        file = keeper.keep(folder.detector_path, "weights", "-detector.safetensors")
        fields["detector"] = {**dict(without_folders(guard)), "digest": guard.digest, "file": file}
    return fields | {
        "suite": record.suite and without_folders(record.suite),
        "attacks": list(map(without_folders, record.attacks)),
        "certifiers": [without_folders(c) for c in record.certifiers if not c.unsupported],
        "inputs_digest": inputs_digest(shards),
    }


def _corrupted(record: CorruptionRecord) -> dict[str, Any]:
    (outcome,) = record.outcomes
    fields = outcome.model_dump(include={"clean_accuracy", "flags", "environment", "verdicts"})
    return fields | {"source": record.source, "robust_accuracy": outcome.corruption_accuracy}
