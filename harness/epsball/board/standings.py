"""The order of a track's rows and of its attacks, as tables of plain values."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from epsball.board.folder import Board, Row
from epsball.intervals import interval
from epsball.records.challenge import Trial, Trials
from epsball.records.entry import Entry, Source
from epsball.records.tracks import Quote, Track


@dataclass(frozen=True)
class Standings:
    track: Track
    ranked: list[tuple[int, Row]]
    apart: list[Row]
    quotes: list[Quote]
    trials: Trials | None

    @property
    def rows(self) -> list[tuple[int | None, Row]]:
        return [*self.ranked, *((None, row) for row in self.apart)]


class AttackRank(NamedTuple):
    by_breaks: int
    by_cost: int
    attack: str
    access: str
    breaks: int
    share: float
    """Of the examples that any attack in the trials broke."""
    passes: int
    passes_a_break: float | None
    seconds: float
    device: str


def standings(board: Board) -> list[Standings]:
    """Best first. Rows with equal best-known accuracy share a rank."""
    rows = sorted(board.rows(), key=lambda r: (-r.best_known, -r.entry.clean_accuracy, r.place))
    found = []
    for track in board.tracks.values():
        own = [row for row in rows if row.track.name == track.name]
        ranked, apart = [r for r in own if not r.apart], [r for r in own if r.apart]
        order = list(zip(_ranks([-row.best_known for row in ranked]), ranked, strict=True))
        quotes = [quote for quote in board.quotes if quote.track == track.name]
        found.append(Standings(track, order, apart, quotes, board.trials(track)))
    return found


def figures(rank: int | None, row: Row) -> dict[str, str | float | None]:
    """A row as JSON and CSV hold it."""
    entry, model = row.entry, row.entry.model or Source()
    cost = entry.cost if isinstance(entry, Entry) else None
    low, high = (round(end, 6) for end in interval(row.best_known, entry.n))
    return {
        "track": entry.track,
        "rank": rank,
        **{key: getattr(entry, key) for key in ("name", "method", "architecture", "extra_data")},
        "n": entry.n,
        "clean_accuracy": entry.clean_accuracy,
        "robust_accuracy": entry.robust_accuracy,
        "best_known_accuracy": row.best_known,
        "interval_low": low,
        "interval_high": high,
        "certified_accuracy": entry.certified_accuracy if isinstance(entry, Entry) else None,
        "search": search_of(row),
        "flags": " ".join(flag.partition(":")[0] for flag in entry.flags),
        "passes": cost and cost.passes,
        "seconds": cost and round(cost.seconds, 2),
        "device": entry.environment.device,
        "credit": entry.credit,
        "link": entry.link,
        "weights": model.file if model.kept else model.link,
        "unranked_because": row.apart,
        "entry": row.place,
    }


def search_of(row: Row) -> str:
    if not isinstance(entry := row.entry, Entry):
        return f"{row.track.corruptions} corruptions"
    return ", ".join(map(str, [entry.suite] if entry.suite else entry.attacks))


def attack_ranks(trials: Trials) -> list[AttackRank]:
    broken = [set(_breaks(trial)) for trial in trials.trials]
    known = max(1, len(set().union(*broken)))
    passes = [sum(outcome.cost.passes for outcome in trial.outcomes) for trial in trials.trials]
    each = [spent / len(own) if own else None for spent, own in zip(passes, broken, strict=True)]
    by_breaks = _ranks([-len(own) for own in broken])
    by_cost = _ranks([float("inf") if cost is None else cost for cost in each])
    return sorted(
        AttackRank(
            by_breaks[turn],
            by_cost[turn],
            trial.attack,
            trial.access,
            len(broken[turn]),
            len(broken[turn]) / known,
            passes[turn],
            each[turn],
            round(sum(outcome.cost.seconds for outcome in trial.outcomes), 2),
            trial.device,
        )
        for turn, trial in enumerate(trials.trials)
    )


def _breaks(trial: Trial) -> Iterable[tuple[int, int]]:
    for model, outcome in enumerate(trial.outcomes):
        yield from ((model, row) for row, letter in enumerate(outcome.verdicts) if letter == "b")


def _ranks(keys: Sequence[float]) -> list[int]:
    """Lowest first, and equal keys share a rank."""
    order = sorted(keys)
    return [bisect_left(order, key) + 1 for key in keys]
