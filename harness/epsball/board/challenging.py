"""Lowers an entry's best-known figure by the breaks that the referee accepts."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from epsball.board.audits import clean_verdicts
from epsball.board.bench import Break, Mismatch, on_bench
from epsball.board.building import build, check_buildable
from epsball.board.folder import Board, Location, Row, inputs_of
from epsball.board.inputs import packed, read_inputs
from epsball.board.loading import Given
from epsball.board.submission import without_folders
from epsball.errors import EpsballError
from epsball.evaluation.progress import Listener
from epsball.evaluation.result import Result
from epsball.evaluation.setting import counted
from epsball.records.challenge import Challenge, Claim
from epsball.records.entry import Entry
from epsball.records.files import first_problem, write_atomically


@dataclass(frozen=True)
class Challenged:
    """What `challenge` did."""

    tried: int
    """How many survivors were attacked, or given an input."""
    outside: int
    """How many of those inputs the threat does not allow. They count for nothing."""
    breaks: int
    before: float
    best_known: float
    path: Path | None
    """The stored challenge, if there were breaks."""


def challenge(
    entry: Location,
    board: Location | None = None,
    *,
    attacks: object = None,
    suite: object = None,
    inputs: object = None,
    n: int | None = None,
    seed: int = 0,
    name: str | None = None,
    credit: str | None = None,
    link: str | None = None,
    run: Location | None = None,
    progress: Listener = None,
    **loading: Any,
) -> Challenged:
    """Attacks an entry's survivors. Any breaks are stored, and the pages are rebuilt.

    Args:
        entry: Its file, or its name on `board`.
        board: By default the one that the file is in, or else `leaderboard`.
        attacks: As for `evaluate`.
        suite: In place of attacks.
        inputs: In place of either: a tensor, a dict with `adversarial` and `examples`, or a file
            of one of those.
        n: Keep to the first `n` examples.
        seed: Fixes every draw.
        name: What to call the attack; by default its spec, or the file's name.
        credit: Who made the attack.
        link: The address of its paper or its code.
        run: The entry's run folder, for a fitted detector that the board does not hold.
        progress: As for `evaluate`.
        loading: `model`, `weights`, `trust_code`, `data` and the like, as for `check`.
    """
    if sum(way is not None for way in (attacks, suite, inputs)) != 1:
        raise EpsballError(
            "Give one of attacks (--attack), a suite (--suite) or inputs (--inputs)."
        )
    chosen, row = Board.holding(entry, board)
    inputs = Path(inputs) if isinstance(inputs, str | os.PathLike) else inputs
    unnamed = inputs.stem.lstrip("- ")[:120] if isinstance(inputs, Path) else ""
    claim = claim_of(attack=name or unnamed or "given inputs", credit=credit, link=link)
    check_buildable(chosen)
    last, outside = counted("n", n) or row.entry.n, 0
    with on_bench(chosen, row, Given(**loading), seed, Path(run) if run else None) as bench:
        # Equal weights are not enough: other code around them would be another classifier.
        for problem in () if bench.entry.random else clean_verdicts(bench):
            raise Mismatch(f"This is not the entry's model. {problem}")
        rows = [r for r in bench.entry.survivors if r < last and r not in row.fallen]
        breaks: dict[int, Break] = {}
        if inputs is not None:
            numbers, images = read_inputs(inputs, bench.setting.data.shape, row.track.n)
            wanted = set(rows)
            turns = [turn for turn, number in enumerate(numbers) if number in wanted]
            rows = [numbers[turn] for turn in turns]
            breaks, outside = bench.referee(rows, images[turns])
        elif rows:
            how = {"attacks": attacks, "suite": suite, "seed": seed, "progress": progress}
            breaks = bench.breaks_in(result := bench.evaluate(rows, **how), rows)
            claim = claim_for(result, name, credit, link)
    path, after = lower(chosen, row, breaks, claim)
    return Challenged(len(rows), outside, len(breaks), row.best_known, after, path)


def claim_of(**fields: object) -> Claim:
    try:
        return Claim.model_validate(fields)
    except ValidationError as error:
        raise EpsballError(f"The challenge cannot be made: {first_problem(error)}.") from None


def claim_for(
    result: Result, name: str | None = None, credit: str | None = None, link: str | None = None
) -> Claim:
    """For the breaks that the attacks of `result` found."""
    record = result.record
    methods = map(without_folders, [record.suite] if record.suite else record.attacks)
    attack = name or ", ".join(map(str, methods))[:500]
    return claim_of(attack=attack, credit=credit, link=link, seed=record.seed, cost=record.cost)


def lower(
    board: Board, row: Row, breaks: Mapping[int, Break], claim: Claim
) -> tuple[Path | None, float]:
    """Stores the breaks that are new. Returns their file, and the best-known figure."""
    entry, rows = row.entry, sorted(breaks.keys() - row.fallen.keys())
    if not rows:
        return None, row.best_known
    assert isinstance(entry, Entry)
    if entry.certifiers and (refuted := [r for r in rows if entry.verdicts[r] == "c"]):
        raise EpsballError(
            f"Example {refuted[0]} is broken, and {board.folder / row.place} certifies it. The "
            "entry is false or its certifier is unsound, so report it. Nothing was stored."
        )
    content = packed(rows, [breaks[r].image for r in rows])
    digest = hashlib.sha256(content).hexdigest()
    place = f"challenges/{entry.track}/{Path(row.place).stem}-{digest[:8]}.json"
    write_atomically(board.path(inputs_of(place)), content)
    Challenge(
        **dict(claim),
        classifier=entry.classifier,
        inputs_digest=digest,
        examples=rows,
        chances=[breaks[r].chance for r in rows] if entry.random else None,
    ).save(board.path(place))
    build(board.folder)
    return board.folder / place, Board(board.folder).row(row.place).best_known
