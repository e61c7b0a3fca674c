"""Checks an entry, trusting nothing in it."""

import math
import random
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from epsball.board import audits, terms
from epsball.board.bench import Bench, Break, Mismatch, on_bench
from epsball.board.building import check_buildable
from epsball.board.challenging import claim_for, lower
from epsball.board.folder import Board, Location, Row
from epsball.board.inputs import inputs_digest
from epsball.board.loading import Given, keywords_for
from epsball.errors import EpsballError, some
from epsball.evaluation.progress import Listener
from epsball.evaluation.reproving import registered_certifiers
from epsball.evaluation.result import Result
from epsball.evaluation.setting import counted
from epsball.loading.methods import resolve_as
from epsball.methods import Suite
from epsball.records.corruption_entry import CorruptionEntry
from epsball.studies.corruption_replay import replay, sample_parts

SAMPLE = 1000
CREDIT = "leaderboard check"


@dataclass
class Check:
    """What `check` found. It is true when the entry holds."""

    entry: Path
    seed: int
    """It chose the sample and the attack's draws. Giving it repeats this check."""
    best_known: float
    provisional: str | None
    """Why the entry has no rank."""
    attacked: int = 0
    """How many of the claimed survivors were attacked again."""
    breaks: int = 0
    allowed: int | None = None
    """The most breaks that an honest run may show, where the entry is held to that."""
    challenge: Path | None = None
    """Where the breaks were stored."""
    done: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def check(
    entry: Location,
    board: Location | None = None,
    *,
    run: Location | None = None,
    sample: int = SAMPLE,
    repeat: bool = False,
    seed: int | None = None,
    record: bool = True,
    published: Location | None = None,
    progress: Listener = None,
    **loading: Any,
) -> Check:
    """Checks an entry's digests, verdicts and challenges, and attacks a sample of its survivors.

    An entry that cannot be read or loaded raises `EpsballError`.

    Args:
        entry: Its file, or its name on `board`.
        board: By default the one that the file is in, or else `leaderboard`.
        run: The entry's run folder, whose evidence is then replayed.
        sample: How many survivors to attack.
        repeat: Also make the whole run again from its seed, and compare.
        seed: By default one that nobody can foresee.
        record: Store the few breaks of an entry that holds as a challenge, and rebuild the pages.
        published: The folder of the published corruptions, for an entry on those.
        progress: As for `evaluate`.
        loading: `model`, `weights`, `weights_key`, `mean`, `std` and `data` stand in for what the
            entry names. `trust_code` runs its code. `device` and `batch_size` are as usual.
    """
    (chosen, row), given = Board.holding(entry, board), Given(**loading)
    size, folder = counted("sample", sample) or SAMPLE, Path(run) if run else None
    seed = secrets.randbits(48) if seed is None else seed
    found = Check(chosen.folder / row.place, seed, row.best_known, row.apart)
    if isinstance(row.entry, CorruptionEntry):
        if folder:
            raise EpsballError("An entry on corruptions holds all its evidence. Leave out --run.")
        keywords = keywords_for(chosen, row, given) | {"published": published}
        _score_again(found, row.entry, row.entry.n if repeat else size, keywords)
        return found
    if record:
        check_buildable(chosen)
    try:
        with on_bench(chosen, row, given, seed, folder) as bench:
            _audit(found, bench, chosen, row, folder)
            known = list(audits.known_breaks(bench, chosen, row)) if found else []
            if found and repeat:
                _repeat(found, bench, row, progress)
            fresh = _attack(found, bench, row, size, progress) if found else None
    except Mismatch as error:
        found.problems.append(str(error))
        return found
    if missed := sum(len(breaks) for _, breaks in known):
        line = f"Inputs that are already on the board break {missed:,} of its survivors."
        if record:
            found.done.append(line)
        else:
            found.problems.append(f"{line} Check it without --no-record, to store them.")
    if fresh:
        known.append((claim_for(fresh[0], credit=CREDIT), fresh[1]))
    for claim, breaks in known if found and record else ():
        path, found.best_known = lower(chosen, Board(chosen.folder).row(row.place), breaks, claim)
        found.challenge = path or found.challenge
    return found


def _audit(found: Check, bench: Bench, board: Board, row: Row, run: Path | None) -> None:
    found.done.append("Compared the weights and the data with their digests.")
    if not bench.entry.random:
        found.problems += audits.clean_verdicts(bench)
        found.done.append(f"Scored all {bench.entry.n:,} clean images again.")
    if run:
        found.problems += audits.evidence(bench, run)
        found.done.append(f"Held the entry against the evidence in {run}.")
    if row.challenges:
        found.problems += audits.challenges(bench, board, row)
        found.done.append("Scored the inputs of its challenges again.")


def _attack(
    found: Check, bench: Bench, row: Row, size: int, progress: Listener
) -> tuple[Result, dict[int, Break]] | None:
    entry, track = bench.entry, row.track
    # Survivors that challenges broke stay in, or a forger could hide behind a challenge.
    pool = range(entry.n) if entry.random else entry.survivors
    if not (rows := sorted(random.Random(found.seed).sample(pool, min(size, len(pool))))):
        found.done.append("It claims no survivors, so there was nothing to attack.")
        return None
    result = bench.evaluate(rows, suite=_suite(bench, row), seed=found.seed, progress=progress)
    breaks = bench.breaks_in(result, rows)
    found.attacked, found.breaks = sum(entry.verdicts[r] in "co" for r in rows), len(breaks)
    held = not (terms.weakened(entry, track) or terms.outdated(entry, track))
    line = f"Attacked {found.attacked:,} of its survivors afresh, and broke {len(breaks):,}."
    if entry.random:
        for holds, seen in audits.chances(bench, rows, result, track.honest_loss if held else None):
            (found.done if holds else found.problems).append(seen)
        line += " The model is random, so its accuracies were compared statistically."
    elif held:
        found.allowed = audits.allowed_breaks(track, entry.n, len(pool), len(rows))
        line += f" An honest run may lose {found.allowed:,}."
        if found.allowed >= len(rows) < len(pool):
            line += " So this sample is too small to refuse any entry."
        if found.breaks > found.allowed:
            estimate = (1 - found.breaks / len(rows)) * entry.robust_accuracy
            found.problems.append(
                f"The fresh attack broke too many: the robust accuracy is about {estimate:.1%}, "
                f"and the entry says {entry.robust_accuracy:.1%}."
            )
    else:
        line += " It does not claim the track's suite, so no number is too many."
    found.done.append(line)
    listed, raised = ({flag.partition(":")[0] for flag in r.flags} for r in (entry, result))
    if unlisted := sorted(raised - listed - {"still-improving"}):
        found.done.append(f"The attack raised flags that the entry lacks: {some(unlisted)}.")
    if entry.certifiers and (certified := [r for r in rows if entry.verdicts[r] == "c"]):
        found.problems += audits.certificates(bench, certified, found.seed)
        found.done.append(f"Tried to prove {len(certified):,} of its certificates again.")
        if refuted := breaks.keys() & certified:
            found.problems.append(f"{len(refuted):,} certified examples were broken.")
    return result, breaks


def _suite(bench: Bench, row: Row) -> Suite:
    wanted, registry = row.track.suite, bench.setting.registry
    assert wanted is not None
    suite = resolve_as(Suite, "suites", wanted.name, registry, wanted.given)[1]  # type: ignore[type-abstract]
    if suite.version != wanted.version:
        raise EpsballError(
            f"The track has version {wanted.version} of the suite {wanted.name}, and this epsball "
            f"has version {suite.version}, so it cannot check the entry."
        )
    return suite


def _repeat(found: Check, bench: Bench, row: Row, progress: Listener) -> None:
    entry = bench.entry
    if not entry.suite or terms.outdated(entry, row.track):
        raise EpsballError("--repeat needs an entry that was run with its track's suite.")
    certifiers = registered_certifiers(entry.certifiers, bench.setting.registry)
    suite = resolve_as(Suite, "suites", entry.suite.name, bench.setting.registry, entry.suite.given)  # type: ignore[type-abstract]
    result = bench.evaluate(
        None,
        suite=suite[1],
        certifier=[certifier for _, certifier in certifiers],
        seed=entry.seed,
        shard_size=entry.shard_size,
        batch_size=bench.keywords.get("batch_size") or entry.environment.batch_size,
        progress=progress,
    )
    again = result.record
    pairs = list(zip(entry.verdicts, again.verdicts, strict=True))
    differing = sum(claimed != seen for claimed, seen in pairs)
    if inputs_digest(result._shards) == entry.inputs_digest:
        found.done.append("Made the run again from its seed: the evidence has the same digest.")
        # Which survivors a certifier proves in time may vary, and the sample tests those.
        edited = any(claimed != seen and {claimed, seen} != {"c", "o"} for claimed, seen in pairs)
        if edited or again.robust_accuracy != entry.robust_accuracy:
            found.problems.append("The entry's verdicts or figures are not those of its evidence.")
        return
    found.done.append(
        "Made the run again from its seed. The evidence differs, as it may on another machine, "
        f"and so do {differing:,} verdicts."
    )
    lost = sum(claimed in "co" and seen == "b" for claimed, seen in pairs)
    survivors = len(entry.survivors)
    if not entry.random and lost > audits.allowed_breaks(row.track, entry.n, survivors, survivors):
        found.problems.append(f"The repeated run broke {lost:,} of the claimed survivors.")


def _score_again(found: Check, entry: CorruptionEntry, size: int, keywords: dict[str, Any]) -> None:
    """Scores as many corrupted images as `size` examples have, in random parts."""
    record = entry.record()
    count = math.ceil(size * len(record.cells) / min(entry.n, entry.shard_size))
    seen = replay(record, parts=sample_parts(record, count, found.seed), **keywords)
    found.done.append("Compared the weights and the data with their digests.")
    found.done.append(f"Scored {seen.compared:,} clean and corrupted images again.")
    if seen.statistical != entry.random:
        found.problems.append("The entry is wrong about whether the model is random.")
    if not seen:
        found.problems.append(
            f"{seen.overstated:,} images that the entry lists as correct are not, and "
            f"{seen.understated:,} that it lists as wrong are correct."
        )
