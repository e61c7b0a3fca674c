"""An entry's classifier, loaded: it attacks chosen examples and referees inputs for them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from epsball.board.folder import Board, Row
from epsball.board.loading import Given, keywords_for
from epsball.defending.fitted import FittedDetector, load_fitted
from epsball.defending.guard import Undetected
from epsball.defending.transformed import resolve_transformation
from epsball.errors import EpsballError
from epsball.evaluation.defenses import Defenses
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.referee import RandomReferee, Referee, Verdict, chance_unbroken
from epsball.evaluation.result import Result
from epsball.evaluation.setting import Setting, opened
from epsball.evaluation.shard import blamed_on
from epsball.goals import Goal, Untargeted
from epsball.loading.examples import Examples
from epsball.records.entry import Entry
from epsball.records.files import file_digest
from epsball.records.folder import RunFolder
from epsball.registry import Registry
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

CLEAR_BREAK = 0.25
"""The most chance of being right that a break may leave a random model."""


class Mismatch(EpsballError):
    """What was loaded is not what the entry describes."""


class Break(NamedTuple):
    image: Tensor
    chance: float
    """That a random model is correct on it."""


@dataclass(frozen=True)
class _Chosen:
    """Some of the examples, as a torch `Dataset`."""

    examples: Examples
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, turn: int) -> tuple[Tensor, Tensor]:
        x, y = self.examples.take(self.rows[turn], self.rows[turn] + 1)
        return x[0], y[0]


@dataclass(frozen=True)
class Bench:
    entry: Entry
    setting: Setting
    subject: Subject
    keywords: dict[str, Any]
    """For `evaluate` to load the same classifier."""

    @property
    def threat(self) -> Threat:
        return Threat(self.entry.threat.norm, self.entry.threat.eps)

    def batches(self, rows: Sequence[int]) -> Iterator[tuple[slice, Tensor, Goal]]:
        """The examples `rows`, a shard's worth at a time, each with its part of `rows`."""
        size, goal = self.setting.shard_size, Undetected if self.entry.detector else Untargeted
        chosen = Examples(_Chosen(self.setting.examples, rows), len(rows))
        for number, (x, y) in enumerate(chosen.shards(size)):
            part, device = slice(number * size, (number + 1) * size), self.subject.device
            yield part, x.to(device), goal(y.to(device))

    def evaluate(self, rows: Sequence[int] | None, **how: Any) -> Result:
        """Evaluates the examples `rows`, or with None the entry's own."""
        keywords = self.keywords | dict(self.entry.threat) | how
        if rows is None:
            return evaluate(n=self.entry.n, **keywords)
        keywords["data"] = _Chosen(self.setting.examples, rows)
        return evaluate(train_data=self.setting.examples.dataset, **keywords)

    def breaks_in(self, result: Result, rows: Sequence[int]) -> dict[int, Break]:
        """The breaks of the entry's survivors in a `result` for `rows`."""
        verdicts = zip(rows, result.record.verdicts, strict=True)
        turns = [
            t for t, (r, v) in enumerate(verdicts) if v == "b" and self.entry.verdicts[r] in "co"
        ]
        if not turns:
            return {}
        inputs = result.adversarial_of(torch.tensor(turns, device="cpu"))
        return self.referee([rows[turn] for turn in turns], inputs)[0]

    def referee(self, rows: Sequence[int], inputs: Tensor) -> tuple[dict[int, Break], int]:
        """The breaks among `inputs`, by example, and how many inputs the threat does not allow."""
        breaks, outside, random = {}, 0, self.subject.random
        for part, x, goal in self.batches(rows):
            candidates = inputs[part].to(x.device)
            fair = self.threat.nearly_allows(x, candidates).nonzero()[:, 0]
            outside += len(x) - len(fair)
            with blamed_on("the model"):
                referee = (RandomReferee if random else Referee)(self.subject, self.threat, x, goal)
                referee.submit(fair, candidates[fair])
                verdicts, _, held = referee.finish()
                won = ((verdicts == Verdict.BROKEN) & (held <= CLEAR_BREAK)).nonzero()[:, 0]
                if random:  # Measured again, since the draws that chose them flatter the attack.
                    held[won] = chance_unbroken(self.subject, referee.adversarial[won], goal[won])
            for turn in won[held[won] <= 0.5].tolist():
                image = referee.adversarial[turn].to("cpu", copy=True)
                breaks[rows[part][turn]] = Break(image, float(held[turn]))
        return breaks, outside


@contextmanager
def on_bench(
    board: Board, row: Row, given: Given, seed: int, run: Path | None = None
) -> Iterator[Bench]:
    """`run` is the entry's run folder, for a fitted detector that the board does not hold."""
    if not isinstance(entry := row.entry, Entry):
        raise EpsballError("An entry on corruptions has fixed images, so no attack bears on it.")
    keywords, registry = keywords_for(board, row, given), Registry()
    steps = [resolve_transformation(step.name, registry, step.given) for step in entry.defenses]
    detector = _detector(board, entry, run, registry)
    with opened(n=entry.n, seed=seed, **keywords) as setting:
        subject = setting.study(Defenses(steps))
        if setting.describe(subject).digest != entry.weights_digest:
            raise Mismatch("The weights and normalisation do not match their digest in the entry.")
        if setting.data.digest != entry.data_digest:
            raise EpsballError("The data does not match its digest in the entry.")
        if detector:
            subject = detector.guarding(subject, setting.examples.take(0, 2)[0].to(subject.device))
        if subject.random != entry.random:
            kind = "random" if subject.random else "deterministic"
            raise Mismatch(f"The model is {kind}, and the entry says otherwise.")
        guards = {"defenses": [step for _, step in steps], "detector": detector}
        yield Bench(entry, setting, subject, keywords | guards)


def _detector(
    board: Board, entry: Entry, run: Path | None, registry: Registry
) -> FittedDetector | None:
    if entry.detector is None:
        return None
    if entry.detector.file:
        path = board.path(entry.detector.file)
    elif run:
        path = RunFolder(run).detector_path
    else:
        raise EpsballError("The board does not hold the entry's fitted detector. Give its --run.")
    if not path.is_file() or file_digest(path) != entry.detector.digest:
        raise Mismatch(f"{path} is missing, or does not match its digest in the entry.")
    return load_fitted(path, registry)
