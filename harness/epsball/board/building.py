"""Writes a board's pages, plots, JSON and CSV from its records. It loads no model."""

import json
from pathlib import Path

from epsball.board.entry_pages import entry_page
from epsball.board.folder import DEFAULT, Board, Location
from epsball.board.markup import GENERATED
from epsball.board.pages import front_page, page_of, plot_of
from epsball.board.plots import Plot
from epsball.board.standings import Standings, attack_ranks, figures, standings
from epsball.errors import EpsballError
from epsball.records.files import write_atomically
from epsball.reporting.tables import Column, Table

FRONT, JSON, CSV = "README.md", "leaderboard.json", "leaderboard.csv"
SIGNS = {".md": GENERATED, ".json": '"format": "epsball-board"', ".csv": "track,rank"}
"""What shows that a file is a generated one, and so may be replaced."""
Changes = dict[Path, str | Plot | None]


def build(board: Location = DEFAULT) -> list[Path]:
    """Brings every generated file up to date, and returns those that it changed."""
    changes = _changes(Board(board))
    for path in changes:
        _check_is_ours(path)
    # Nothing is written until everything has been made.
    ready = {p: made.png() if isinstance(made, Plot) else made for p, made in changes.items()}
    for path, content in ready.items():
        if content is None:
            _remove(path)
        else:
            write_atomically(path, content)
    return list(changes)


def stale(board: Location = DEFAULT) -> list[Path]:
    """The files that `build` would change."""
    return list(_changes(Board(board)))


def check_buildable(board: Board, replacing: str | None = None) -> None:
    """Call it before a change, so that none is left without its pages."""
    for place in FRONT, JSON, CSV:
        _check_is_ours(board.path(place))
    for place in board.places() if board.folder.exists() else []:
        if place != replacing:
            board.row(place)


def _changes(board: Board) -> Changes:
    tracks = standings(board)
    pages = {page_of(row.place): entry_page(rank, row) for one in tracks for rank, row in one.rows}
    plots = {plot_of(one.track): Plot.of(one) for one in tracks if one.ranked}
    changes: Changes = {}
    for place, plot in plots.items():
        if plot.mark not in _read(path := board.path(place)):
            changes[path] = plot
    for place, content in (pages | _exports(tracks) | {FRONT: front_page(tracks)}).items():
        if _read(path := board.path(place)) != content:
            changes[path] = content
    for place in [*board.places(".md"), *map(plot_of, board.tracks.values())]:
        if place not in pages and place not in plots and _is_ours(path := board.path(place)):
            changes[path] = None
    return changes


def _exports(tracks: list[Standings]) -> dict[str, str]:
    rows = [figures(rank, row) for one in tracks for rank, row in one.rows]
    content = {
        "format": "epsball-board",
        "version": 1,
        "tracks": [one.track.model_dump(mode="json") for one in tracks],
        "entries": rows,
        "attacks": [
            {"track": one.track.name} | rank._asdict()
            for one in tracks
            for rank in (attack_ranks(one.trials) if one.trials else [])
        ],
        "quoted": [quote.model_dump() for one in tracks for quote in one.quotes],
    }
    columns = [Column(key, key) for key in (rows[0] if rows else ("track", "rank"))]
    cells = [list(row.values()) for row in rows]
    return {JSON: json.dumps(content, indent=1) + "\n", CSV: Table("", "", columns, cells).csv()}


def _read(path: Path) -> str:
    """With either kind of line ending, as git may check a file out."""
    try:
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    except OSError as error:
        raise EpsballError(f"Cannot read {path}: {error.strerror}.") from None


def _is_ours(path: Path) -> bool:
    return SIGNS.get(path.suffix, "tEXtepsball") in _read(path)


def _check_is_ours(path: Path) -> None:
    if path.suffix in SIGNS and _read(path) and not _is_ours(path):
        raise EpsballError(
            f"{path} is not a generated file, so it was left alone. "
            "Move it, or name another folder with --board."
        )


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except OSError as error:
        raise EpsballError(f"Cannot remove {path}: {error.strerror}.") from None
