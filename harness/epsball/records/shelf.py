"""Where a run keeps its finished shards: in memory, or in a folder from which it can resume."""

from collections.abc import Callable
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch

from epsball.errors import EpsballError, brief, some
from epsball.records.files import OtherVersion, file_digest
from epsball.records.folder import Evidence, RunFolder
from epsball.records.outcome import Outcome
from epsball.records.terms import Terms, digest_of


class Shelf:
    """In memory, for a small run that is not to be stored."""

    def __init__(self) -> None:
        self._shards: dict[int, tuple[Outcome, Evidence]] = {}

    def put(self, number: int, outcome: Outcome, evidence: Evidence) -> None:
        self._shards[number] = outcome, evidence

    def outcome(self, number: int) -> Outcome:
        return self._shards[number][0]

    def evidence(self, number: int) -> Evidence:
        return self._shards[number][1]


class SpillingShelf(Shelf):
    """For a large one. Each shard is mapped from a file that has lost its name."""

    def put(self, number: int, outcome: Outcome, evidence: Evidence) -> None:
        with TemporaryDirectory(ignore_cleanup_errors=True) as place:
            try:
                safetensors.torch.save_file(evidence, path := Path(place, "shard"))
            except (OSError, safetensors.SafetensorError) as error:
                raise EpsballError(
                    f"Cannot write to {place} ({brief(error)}). Give --out."
                ) from None
            super().put(number, outcome, safetensors.torch.load_file(path))


class FolderShelf(Shelf):
    """A shard is finished once its outcome is written, which is after its evidence."""

    def __init__(self, folder: RunFolder, terms: Terms) -> None:
        self.folder, self._terms = folder, terms

    def put(self, number: int, outcome: Outcome, evidence: Evidence) -> None:
        outcome.evidence = self.folder.write_shard(number, evidence)
        outcome.seal = self._seal(number, outcome)
        outcome.save(self.folder.outcome_path(number))

    def outcome(self, number: int) -> Outcome:
        outcome = Outcome.load(self.folder.outcome_path(number))
        if outcome.seal != self._seal(number, outcome):
            raise EpsballError(
                f"{self.folder.outcome_path(number)} was changed, or is from another run."
            )
        return outcome

    def evidence(self, number: int) -> Evidence:
        return self.folder.read_shard(number)

    def check_terms(self) -> None:
        """Refuses a folder that holds any part of another run."""
        folder, finished = self.folder, self.folder.record_path.exists()
        if not (stored := folder.finished_shards()) and not finished:
            return
        if _opens(lambda: Terms.load(folder.terms_path)):
            self.match_terms(finished)
        # Without the terms, a shard's seal still shows whose it is.
        elif not (stored and self._sound(stored[0]) and self._same_code(stored[0])):
            raise EpsballError(f"{folder.path} already holds a run. Choose another folder.")

    def match_terms(self, finished: bool = False) -> Terms:
        """The stored terms, if they are this run's."""
        stored = Terms.load(self.folder.terms_path)
        if change := self._terms.change_since(stored, finished):
            raise EpsballError(
                f"{self.folder.path} already holds a run on other terms: {change}. "
                "Undo the change, or choose another folder."
            )
        return stored

    def complete(self) -> bool:
        """Whether the run is finished, with all its evidence whole."""
        if not (
            _opens(self.folder.read_record) and _opens(lambda: Terms.load(self.folder.terms_path))
        ):
            return False
        return all(starmap(self._whole, enumerate(self.folder.read_record().shards)))

    def resume(self) -> list[int]:
        """The shards that are finished. Call it with the folder locked."""
        stored = self.folder.finished_shards()
        if damaged := [number for number in stored if not self._sound(number)]:
            for number in damaged:
                self.folder.outcome_path(number).unlink()
            raise EpsballError(
                f"In {self.folder.path}, these shards are damaged and will not be used: "
                f"{some(map(str, damaged))}. Run the same command again to redo them."
            )
        self._terms.save(self.folder.terms_path)
        return stored

    def _sound(self, number: int) -> bool:
        readable = _opens(lambda: self.outcome(number))
        return readable and self._whole(number, self.outcome(number).evidence)

    def _same_code(self, number: int) -> bool:
        return self.outcome(number).code == digest_of(self._terms.code)

    def _whole(self, number: int, digest: str) -> bool:
        path = self.folder.shard_path(number)
        return path.is_file() and file_digest(path) == digest

    def _seal(self, number: int, outcome: Outcome) -> str:
        return digest_of([self._terms.settings, number, outcome.model_dump(exclude={"seal"})])


def _opens(read: Callable[[], object]) -> bool:
    """False for a file that is missing or damaged. One of a newer version is neither."""
    try:
        read()
    except OtherVersion:
        raise
    except EpsballError:
        return False
    return True
