"""Turns a run folder into a leaderboard entry."""

import hashlib
from pathlib import Path, PureWindowsPath

from pydantic import ValidationError

from epsball.board.tracks import track_for
from epsball.errors import EpsballError
from epsball.records.entry import Entry
from epsball.records.files import first_problem
from epsball.records.folder import RunFolder
from epsball.records.run import MethodRecord, RunRecord


def entry_of(
    run: Path, *, name: str | None, method: str | None, credit: str | None, link: str | None
) -> Entry:
    """Checks the evidence against the record, without loading the model."""
    folder = RunFolder(run)
    record = folder.read_record()
    if not record.attacked:
        raise EpsballError(f"No attack ran in {run}. Make the entry from `epsball evaluate`.")
    if record.robust_accuracy is None:
        raise EpsballError(f"{run} is a targeted run, so it has no robust accuracy to list.")
    if record.model.vote:
        raise EpsballError(
            f"{run} measured the classifier that '{record.model.vote}' makes of the model, and "
            "the leaderboard lists only models themselves."
        )
    if record.defenses or record.detection:
        raise EpsballError(
            f"{run} has a transformation or a detector, and the leaderboard lists only bare models."
        )
    track = track_for(record.data, record.threat)
    _check_evidence(folder, record)
    try:
        return Entry(
            name=record.model.name if name is None else name,
            method=method,
            credit=credit,
            link=link,
            track=track.name,
            threat=record.threat,
            n=record.data.n,
            clean_accuracy=record.clean_accuracy,
            robust_accuracy=record.robust_accuracy,
            random=record.model.random,
            suite=record.suite and _without_folders(record.suite),
            attacks=[_without_folders(attack) for attack in record.attacks],
            seed=record.seed,
            shard_size=record.shard_size,
            flags=record.flags,
            cost=record.cost,
            environment=record.environment,
            weights_digest=record.model.digest,
            data_digest=record.data.digest,
            evidence_digest=hashlib.sha256("".join(record.shards).encode()).hexdigest(),
            verdicts=record.verdicts,
        )
    except ValidationError as error:
        raise EpsballError(f"The entry cannot be made: {first_problem(error)}.") from None


def _check_evidence(folder: RunFolder, record: RunRecord) -> None:
    unbroken = [
        flag for shard in folder.read_shards(record) for flag in shard["distance"].isinf().tolist()
    ]
    if unbroken != [letter in "co" for letter in record.verdicts]:
        raise EpsballError(f"The verdicts in {folder.record_path} do not match the stored inputs.")


def _without_folders(method: MethodRecord) -> MethodRecord:
    # A Windows path splits at both kinds of slash.
    options = {
        key: PureWindowsPath(value).name if isinstance(value, str) else value
        for key, value in method.options.items()
    }
    return method.model_copy(update={"options": options})
