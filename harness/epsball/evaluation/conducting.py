"""Sees a run through: finds the shards that are missing, shares them out, and stores the result."""

import json
import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from epsball.defending.fitted import FittedDetector, load_fitted
from epsball.errors import EpsballError
from epsball.evaluation.checks import check_declared
from epsball.evaluation.result import Result
from epsball.evaluation.run import Run
from epsball.evaluation.setting import SAMPLE, SHARD_VALUES, Setting
from epsball.evaluation.summing import check_prepared, record_of
from epsball.loading.trust import remember
from epsball.records.folder import RunFolder
from epsball.records.locking import locked
from epsball.records.outcome import Outcome
from epsball.records.run import RunRecord
from epsball.records.shelf import FolderShelf, Shelf, SpillingShelf
from epsball.records.terms import Terms, digest_of
from epsball.workers.team import Team

log = logging.getLogger("epsball")


@dataclass
class Conductor:
    """Every worker has one. Each writes its own shards, and the leader writes the rest."""

    run: Run
    setting: Setting
    terms: Terms
    out: Path | None
    team: Team

    def __post_init__(self) -> None:
        self._data = self.setting.data
        self._count = -(-self._data.n // self.setting.shard_size)
        self._outcomes: dict[int, Outcome] = {}
        self._shelf = Shelf()

    def result(self) -> Result | None:
        """None in a worker that has no caller."""
        with ExitStack() as stack:
            pending = self._lead(stack) if self.team.leads else self._follow()
            result = None if pending is None else self._work(pending)
            if not self.team.all_return:
                return (result or self._stored()) if self.team.leads else None
            self.team.hear()
            result = result or self._stored()
            self.team.meet()  # A scratch folder must last until all have read it.
            return result

    def _lead(self, stack: ExitStack) -> list[int] | None:
        """The shards to do, or None if the run is finished."""
        path, data = self.out, self._data
        if not path and self.team.size > 1:
            # The result maps these files, which keeps their content once their names are gone.
            scratch = TemporaryDirectory(dir=self.team.scratch, ignore_cleanup_errors=True)
            path = Path(stack.enter_context(scratch))
        elif data.n * prod(data.shape) > SHARD_VALUES:
            self._shelf = SpillingShelf()
        pending: list[int] | None = list(range(self._count))
        if path:
            self._shelf = shelf = FolderShelf(RunFolder(path), self.terms)
            pending = self._resume(shelf, stack)
        self.team.hear(json.dumps([path and str(path.absolute()), pending]))
        return pending

    def _resume(self, shelf: FolderShelf, stack: ExitStack) -> list[int] | None:
        # A finished folder is only read, so it needs no lock and may be read-only.
        if not (complete := shelf.complete()):
            stack.enter_context(locked(shelf.folder.path))
        shelf.check_terms()
        if complete:
            log.info("%s holds this run, finished. This is its stored result.", self.out)
            return None
        for number in shelf.resume():
            self._note(number)
        if self._outcomes:
            log.info("Resuming: %d of %d shards are finished.", len(self._outcomes), self._count)
        return [number for number in range(self._count) if number not in self._outcomes]

    def _follow(self) -> list[int] | None:
        path, pending = json.loads(self.team.hear())
        self._shelf = shelf = FolderShelf(RunFolder(Path(path)), self.terms)
        if not shelf.folder.terms_path.exists():
            raise EpsballError(
                f"It cannot see {path}. Give --out a folder that all machines share."
            )
        # Code that was sent here has lost its source, so the leader's digest stands for it.
        self.run.code = digest_of(shelf.match_terms().code)
        return None if pending is None else list(pending)

    def _work(self, pending: list[int]) -> Result | None:
        run, size = self.run, self.setting.shard_size
        folder = self._shelf.folder if isinstance(self._shelf, FolderShelf) else None
        if folder and len(pending) < self._count:
            self._adopt_settings(folder, pending)
        run.prepare(*self.setting.examples.take(0, min(size, SAMPLE)))
        check_prepared(run, self._outcomes.values())
        detector_file = folder.detector_path if folder and run.detector else None
        if self.team.leads and detector_file and run.detector:
            run.detector.save(detector_file)
        self.team.share_out(pending, self._do, self._note)
        if not self.team.leads:
            return None
        outcomes = [self._outcomes[number] for number in range(self._count)]
        model = self.setting.describe(run.subject)
        record = record_of(run, outcomes, model, self._data, size, detector_file)
        result = self._result(record, run.detector)
        if self.out:
            _draw(result, self.out)
            remember(model.spec)
        if folder:
            record.save(folder.record_path)
        return result

    def _adopt_settings(self, folder: RunFolder, pending: list[int]) -> None:
        """What the finished shards were run with: their batch size, and their fitted detector."""
        run, last = self.run, max(set(range(self._count)) - set(pending))
        chunker = run.subject.chunker
        chunker.size = min(chunker.size, self._shelf.outcome(last).environment.batch_size)
        with suppress(EpsballError):  # A missing or damaged one is fitted again.
            run.defenses = replace(run.defenses, detector=self._detector(folder))

    def _do(self, number: int) -> None:
        start = number * self.setting.shard_size
        x, y = self.setting.examples.take(start, start + self.setting.shard_size)
        outcome, evidence = self.run.shard(number, start, x, y)
        if self.out and self._data.name is None:
            evidence["x"] = x.cpu()
        self._shelf.put(number, outcome, evidence)

    def _note(self, number: int) -> None:
        outcome = self._outcomes[number] = self._shelf.outcome(number)
        self.run.tracker.end(len(outcome.verdicts), outcome.robust)

    def _stored(self) -> Result:
        assert isinstance(self._shelf, FolderShelf)
        folder = self._shelf.folder
        record = folder.read_record()
        check_declared(
            self.run.declared_accuracy, record.clean_accuracy * record.data.n, record.data.n
        )
        return self._result(record, self._detector(folder))

    def _detector(self, folder: RunFolder) -> FittedDetector | None:
        asked = self.run.defenses.detector
        if not isinstance(asked, tuple):
            return asked
        return load_fitted(folder.detector_path, self.setting.registry, asked[1])

    def _result(self, record: RunRecord, detector: FittedDetector | None) -> Result:
        shards = [self._shelf.evidence(number) for number in range(self._count)]
        home = self.setting.examples.take(0, 1)[0].device
        return Result(record, self.out, detector, shards, home)


def _draw(result: Result, folder: Path) -> None:
    if result.artwork is not None:
        result.save_pictures(folder)
    if result.detection and result.detection.roc:
        result.plot_roc(folder / "roc.png")
    if not result.record.attacked and result.radius is not None:
        result.plot_radii(folder / "certified.png")
