"""The parts of a check. Each yields what it found wrong with the entry."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from scipy.stats import hypergeom

from epsball.board.bench import Bench, Break
from epsball.board.folder import Board, Row, inputs_of
from epsball.board.inputs import inputs_digest, read_inputs
from epsball.errors import some
from epsball.evaluation.plan import voter_of
from epsball.evaluation.referee import FRESH_DRAWS, chance_unbroken, fresh_draws, share_of, standing
from epsball.evaluation.reproving import Reprover, registered_certifiers
from epsball.evaluation.result import Result
from epsball.evaluation.verify import STANDARD_ERRORS, margins, verify
from epsball.records.challenge import Claim
from epsball.records.folder import RunFolder
from epsball.records.tracks import Track

FALSE_ALARM = 1e-4
"""The chance that a sample condemns a run that loses as much as an honest one can."""
FALSE = "Unless the entry's model has changed, that challenge is false, and should be deleted."
A_FEW = 3
"""What an honest run may lose, however small its track."""


def allowed_breaks(track: Track, n: int, survivors: int, sample: int) -> int:
    """The most breaks that a `sample` of the survivors of an honest run may show."""
    lost = min(survivors, max(A_FEW, math.ceil(track.honest_loss * n)))
    return int(hypergeom.isf(FALSE_ALARM, survivors, lost, sample)) if lost < survivors else sample


def clean_verdicts(bench: Bench) -> Iterator[str]:
    """Scores every clean image of a deterministic model. Within rounding, a verdict stands."""
    wrong, verdicts = [], bench.entry.verdicts
    for part, x, goal in bench.batches(range(bench.entry.n)):
        for row, margin in enumerate(margins(bench.subject, x, x, goal)[0].tolist(), part.start):
            if margin > 1 if verdicts[row] == "m" else margin < -1:
                wrong.append(row)
    if wrong:
        yield f"{len(wrong):,} clean images get another verdict than the entry's {_which(wrong)}."


def evidence(bench: Bench, run: Path) -> Iterator[str]:
    """Holds the entry against its run folder, and scores every stored input again."""
    record, entry = RunFolder(run).read_record(), bench.entry
    same = "threat", "verdicts", "clean_accuracy", "robust_accuracy", "suite", "seed"
    if entry.inputs_digest:
        matches = inputs_digest(RunFolder(run).read_shards(record)) == entry.inputs_digest
    else:
        matches = (
            hashlib.sha256("".join(record.shards).encode()).hexdigest() == entry.evidence_digest
        )
    if not matches:
        yield f"The evidence in {run} does not match its digest in the entry."
    elif edited := [key for key in same if getattr(record, key) != getattr(entry, key)]:
        yield f"The entry differs from its run in: {', '.join(edited)}."
    else:
        passed = "weights", "trust_code", "device", "batch_size", "data"
        given = {key: bench.keywords[key] for key in bench.keywords.keys() & passed}
        found = verify(run, bench.keywords["model"], certificates=False, **given)
        yield from (f"In {run}, {problem}." for problem in found.problems)


def challenges(bench: Bench, board: Board, row: Row) -> Iterator[str]:
    """Scores the inputs of every challenge that the best-known figure rests on."""
    shape, subject = bench.setting.data.shape, bench.subject
    for place, challenge in row.challenges.items():
        numbers, images = read_inputs(board.path(inputs_of(place)), shape, row.track.n)
        if numbers != challenge.examples or (challenge.chances is None) == subject.random:
            yield f"{board.folder / place} does not describe its inputs."
            continue
        rows, false = [r for r in numbers if r < bench.entry.n], list[int]()
        excess = -sum((challenge.chances or [])[: len(rows)])
        for part, x, goal in bench.batches(rows):
            stored = images[: len(rows)][part].to(x)
            fails = ~bench.threat.allows(x, stored)
            if subject.random:
                excess += float(chance_unbroken(subject, stored, goal).sum())
            else:
                fails |= margins(subject, x, stored, goal)[1] > 1
            false += [rows[part][turn] for turn in fails.nonzero()[:, 0].tolist()]
        if false:
            yield f"{board.folder / place} has inputs that are no breaks {_which(false)}. " + FALSE
        elif excess > STANDARD_ERRORS * math.sqrt(len(rows) * 0.5 / FRESH_DRAWS):
            yield f"{board.folder / place} breaks the model less often than it says."


def known_breaks(bench: Bench, board: Board, row: Row) -> Iterator[tuple[Claim, dict[int, Break]]]:
    """What the board's related challenges break, of the survivors that the row still counts."""
    standing = set(bench.entry.survivors) - row.fallen.keys()
    for place, challenge in board.related(row).items():
        shape = bench.setting.data.shape
        numbers, images = read_inputs(board.path(inputs_of(place)), shape, row.track.n)
        turns = [turn for turn, number in enumerate(numbers) if number in standing]
        if breaks := bench.referee([numbers[turn] for turn in turns], images[turns])[0]:
            standing -= breaks.keys()
            yield Claim(**challenge.model_dump(include={"attack", "credit", "link"})), breaks


def certificates(bench: Bench, rows: Sequence[int], seed: int) -> Iterator[str]:
    """Proves the certificates of the examples `rows` again."""
    certifiers = registered_certifiers(bench.entry.certifiers, bench.setting.registry)
    if voter := voter_of(certifiers):
        yield f"'{voter[0]}' certifies another classifier than the model itself."
        return
    reprover, false = Reprover(certifiers, bench.subject, bench.threat, seed), list[int]()
    for number, (part, x, goal) in enumerate(bench.batches(rows)):
        claimed = torch.ones_like(goal.labels, dtype=torch.bool)
        unproven = reprover.unproven(number, x, goal.labels, claimed, 0.0 * claimed)
        false += [rows[part][turn] for turn in unproven.nonzero()[:, 0].tolist()]
    if false:
        yield f"{len(false):,} of {len(rows):,} certificates could not be shown {_which(false)}."


def chances(
    bench: Bench, rows: Sequence[int], result: Result, loss: float | None
) -> Iterator[tuple[bool, str]]:
    """Estimates a random model's accuracies from a `result` for a sample of all its examples.

    They are mean chances, which the verdicts do not fix. So each is taken as the share of verdicts
    in its favour, plus how far the sample's chances lie from their verdicts. `loss` is what an
    honest run may lose, or None for a run that was not at the track's strength. Each line comes
    with whether the entry's figure holds.
    """
    entry, subject, clean, robust = bench.entry, bench.subject, [], []
    for part, x, goal in bench.batches(rows):
        clean.append(right := share_of(fresh_draws(subject, x), goal.correct))
        attacked = result.adversarial[part].to(x.device)
        robust.append(standing(goal, right, chance_unbroken(subject, attacked, goal)))
    figures = [("clean", entry.clean_accuracy, "bco", clean, 0.0)]
    figures += [] if loss is None else [("robust", entry.robust_accuracy, "co", robust, loss)]
    for kind, claimed, letters, measured, slack in figures:
        favour = [float(letter in letters) for letter in entry.verdicts]
        gaps = torch.cat(measured).cpu() - torch.tensor([favour[r] for r in rows], device="cpu")
        estimate, spread = sum(favour) / entry.n + float(gaps.mean()), float(gaps.std(False))
        room = slack + (STANDARD_ERRORS * spread + A_FEW / len(rows) ** 0.5) / len(rows) ** 0.5
        yield (
            claimed <= estimate + room,
            f"The {kind} accuracy is about {estimate:.1%}, and the entry says {claimed:.1%}. "
            f"This sample allows up to {min(1, estimate + room):.1%}.",
        )


def _which(rows: Sequence[int]) -> str:
    return f"(numbers {some(map(str, rows))})"
