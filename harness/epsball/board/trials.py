"""Runs attacks against a track's fixed set of models, and stores what ranks them."""

from collections.abc import Sequence
from typing import Any

from epsball.board.bench import on_bench
from epsball.board.building import build, check_buildable
from epsball.board.challenging import claim_for, lower
from epsball.board.folder import DEFAULT, Board, Location, Row, trials_of
from epsball.board.loading import Given
from epsball.board.standings import AttackRank, attack_ranks
from epsball.errors import EpsballError
from epsball.evaluation.plan import listed
from epsball.evaluation.progress import Listener
from epsball.evaluation.setting import counted
from epsball.loading.methods import resolve_attack
from epsball.records.challenge import Outcome, Trial, Trials
from epsball.records.entry import Entry
from epsball.registry import Registry

EXAMPLES = 100
CREDIT = "leaderboard trial"


def trial(
    track: str,
    board: Location = DEFAULT,
    *,
    attacks: object = None,
    suites: object = None,
    entries: Sequence[Location] = (),
    n: int | None = None,
    progress: Listener = None,
    **loading: Any,
) -> list[AttackRank]:
    """Adds attacks to a track's ranking of them, and returns it. New breaks count as challenges.

    Args:
        track: The track's name.
        board: The board's folder.
        attacks: Each runs by itself. One that has run before is replaced.
        suites: Likewise.
        entries: The models to attack. The track's first trial fixes them.
        n: How many examples, from the first. The first trial fixes that too; by default 100.
        progress: As for `evaluate`.
        loading: `trust_code`, `data`, `device` and `batch_size`, as for `check`.
    """
    chosen, given, registry = Board(board), Given(**loading), Registry()
    ways = [({"attacks": a}, resolve_attack(a, registry)[1].access) for a in listed(attacks)]
    ways += [({"suite": suite}, "gradients") for suite in listed(suites)]
    if not ways:
        raise EpsballError("Name an attack (--attack) or a suite (--suite).")
    check_buildable(chosen)
    trials = _fixed(chosen, track, entries, counted("n", n))
    rows = range(trials.n)
    for way, access in ways:
        outcomes = []
        for place, classifier in trials.models.items():
            row = Board(board).row(place)
            if _classifier(row, track, trials.n) != classifier:
                raise EpsballError(f"{place} is no longer the model that the other attacks met.")
            with on_bench(chosen, row, given, trials.seed) as bench:
                result = bench.evaluate(rows, seed=trials.seed, progress=progress, **way)
                breaks, claim = bench.breaks_in(result, rows), claim_for(result, credit=CREDIT)
            lower(chosen, row, breaks, claim)
            outcomes.append(Outcome(cost=result.cost, verdicts=result.record.verdicts))
        device = result.record.environment.device
        new = Trial(attack=claim.attack, access=access, device=device, outcomes=outcomes)
        trials.trials = [*(old for old in trials.trials if old.attack != new.attack), new]
        trials.save(chosen.path(trials_of(chosen.track(track))))
        build(board)
    return attack_ranks(trials)


def _fixed(board: Board, track: str, entries: Sequence[Location], n: int | None) -> Trials:
    stored = board.trials(board.track(track))
    rows = [Board.holding(entry, board.folder)[1] for entry in entries]
    size = n or (stored.n if stored else min(EXAMPLES, board.track(track).n))
    models = {row.place: _classifier(row, track, size) for row in rows}
    if not (stored or models):
        raise EpsballError("The track's first trial must name the models to attack (--entry).")
    if stored and (size, models or stored.models) != (stored.n, stored.models):
        raise EpsballError(
            f"{trials_of(board.track(track))} has fixed the models and the examples. "
            "Leave out --entry and -n, or delete that file to begin again."
        )
    return stored or Trials(n=size, seed=0, models=models, trials=[])


def _classifier(row: Row, track: str, n: int) -> str:
    if not isinstance(row.entry, Entry) or row.entry.track != track or row.entry.n < n:
        raise EpsballError(f"{row.place} is not an entry of {track} with {n:,} examples to attack.")
    return row.entry.classifier
