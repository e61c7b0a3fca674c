"""A leaderboard's folder, read without loading any model."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import safetensors

from epsball.board import terms
from epsball.errors import EpsballError, some, unknown
from epsball.records.challenge import Challenge, Trials
from epsball.records.corruption_entry import AnyEntry, CorruptionEntry
from epsball.records.entry import Entry, Source
from epsball.records.files import file_digest
from epsball.records.tracks import Quote, Quotes, Track, Tracks

Location = str | os.PathLike[str]
DEFAULT = "leaderboard"
RANKED, PROVISIONAL = "entries", "provisional"
OWN_TRACKS, QUOTES = "tracks.json", "quoted.json"


@dataclass(frozen=True)
class Row:
    """An entry, with what its board knows of it."""

    place: str
    """Its file, from the board's folder."""
    entry: AnyEntry
    track: Track
    challenges: Mapping[str, Challenge]

    @cached_property
    def apart(self) -> str | None:
        """Why it has no rank."""
        reason = terms.shortfall(self.entry, self.track) or terms.outdated(self.entry, self.track)
        return reason or ("filed as provisional" if self.place.startswith(PROVISIONAL) else None)

    @cached_property
    def fallen(self) -> dict[int, tuple[str, float]]:
        """For each survivor that a challenge broke: which, and how much of an example it lost.

        A random model's entry holds only majorities, so a survivor counts as having had a half.
        """
        verdicts = self.entry.verdicts if isinstance(self.entry, Entry) else ""
        fallen: dict[int, tuple[str, float]] = {}
        for place, challenge in self.challenges.items():
            for turn, row in enumerate(challenge.examples):
                if verdicts[row : row + 1] in ("o", "c"):
                    chance = challenge.chances[turn] if challenge.chances else 0
                    fallen.setdefault(row, (place, 0.5 - chance if self.entry.random else 1))
        return fallen

    @cached_property
    def best_known(self) -> float:
        lost = sum(share for _, share in self.fallen.values())
        return max(0.0, round(self.entry.robust_accuracy - lost / self.entry.n, 12))

    @property
    def files(self) -> set[str]:
        """Those of the board that its figures rest on."""
        model = self.entry.model or Source()
        guard = self.entry.detector if isinstance(self.entry, Entry) else None
        own = self.place, model.code, model.file if model.kept else None, guard and guard.file
        inputs = map(inputs_of, self.challenges)
        return {place for place in (*own, *self.challenges, *inputs) if isinstance(place, str)}


class Board:
    """Its tracks and challenges are read once, so make a new one after a change."""

    def __init__(self, folder: Location = DEFAULT) -> None:
        self.folder = Path(folder)
        self._root, self._challenges = self.folder.resolve(), dict[str, "_ByClassifier"]()

    @classmethod
    def holding(cls, entry: Location, folder: Location | None) -> tuple[Self, Row]:
        """The board and the row for an entry's file, its name, or `TRACK/NAME`."""
        text = os.fspath(entry)
        if os.path.isfile(text):  # noqa: PTH113 - Unlike `Path`, it takes a name of any length.
            path = Path(os.path.abspath(text)).with_suffix(".json")  # noqa: PTH100
            if path.parent.parent.name not in (RANKED, PROVISIONAL):
                raise EpsballError(f"{text} is not in a board's {RANKED} or {PROVISIONAL} folder.")
            board = cls(
                path.parents[2] if Path(text).is_absolute() else os.path.relpath(path.parents[2])
            )
            if folder is not None and Path(folder).resolve() != board._root:
                raise EpsballError(f"{text} is not on the board {folder}.")
            return board, board.row("/".join(path.parts[-3:]))
        if text.endswith(".json"):
            raise EpsballError(f"There is no file {text}.")
        board, (track, _, name) = cls(folder or DEFAULT), text.partition("/")
        end = f"/{track}/{slug(name)}.json" if track in board.tracks else f"/{slug(text)}.json"
        found = [place for place in board.places() if place.endswith(end)]
        if not found:
            raise unknown("entry", text, (Path(place).stem for place in board.places()))
        if len(found) > 1:
            choices = some(str(board.folder / place) for place in found)
            raise EpsballError(f"Several entries have that name. Give one's file: {choices}.")
        return board, board.row(found[0])

    @cached_property
    def tracks(self) -> dict[str, Track]:
        own = self.folder / OWN_TRACKS
        path = own if os.path.lexists(own) else Path(__file__).with_name(OWN_TRACKS)
        return {track.name: track for track in Tracks.load(path).tracks}

    def track(self, name: str) -> Track:
        if name not in self.tracks:
            raise unknown("track", name, self.tracks)
        return self.tracks[name]

    def path(self, place: str) -> Path:
        """Refuses a place that a symbolic link leads out of the folder."""
        if not Path(os.path.realpath(path := self.folder / place)).is_relative_to(self._root):
            raise EpsballError(f"{path} leads out of the board's folder.")
        return path

    def places(self, suffix: str = ".json") -> list[str]:
        if not self.folder.is_dir():
            raise EpsballError(f"There is no folder {self.folder}. Name the board with --board.")
        return [place for part in (RANKED, PROVISIONAL) for place in self._under(part, suffix)]

    def rows(self) -> list[Row]:
        return [self.row(place) for place in self.places()]

    def row(self, place: str) -> Row:
        filed = self.tracks.get(place.split("/")[1])
        kind = CorruptionEntry if filed and filed.corruptions else Entry
        entry: AnyEntry = kind.load(path := self.path(place))
        try:
            terms.check_belongs(entry, track := self.track(entry.track))
        except EpsballError as error:
            raise EpsballError(f"{path}: {error}") from None
        short = terms.shortfall(entry, track)
        if place != (home := place_of(entry, bool(short) or place.startswith(PROVISIONAL))):
            reason = f": {short}" if short else ""
            raise EpsballError(f"{path} belongs at {self.folder / home}{reason}.")
        return self.listed(place, entry)

    def listed(self, place: str, entry: AnyEntry) -> Row:
        """The row that `entry` makes, with every challenge to its classifier."""
        if not isinstance(entry, Entry):
            return Row(place, entry, self.track(entry.track), {})
        against = self._challenges_to(entry)
        row = Row(place, entry, self.track(entry.track), against)
        for example, (challenge, _) in row.fallen.items():
            if entry.certifiers and entry.verdicts[example] == "c":
                raise EpsballError(
                    f"{self.folder / challenge} breaks example {example}, which "
                    f"{self.folder / place} certifies. One of them is false."
                )
        return row

    def related(self, row: Row) -> dict[str, Challenge]:
        """Challenges that are not the row's and may still break it, as after a renaming.

        They are those of entries with its weights, and those that are of no entry.
        """
        found = {
            p: c for own in self._challenges_in(row.track.name).values() for p, c in own.items()
        }
        others = [r for r in self.rows() if r.entry.weights_digest != row.entry.weights_digest]
        taken = {place for one in (row, *others) for place in one.challenges}
        return {place: found[place] for place in sorted(found.keys() - taken)}

    def trials(self, track: Track) -> Trials | None:
        path = self.path(trials_of(track))
        return Trials.load(path) if path.exists() else None

    @cached_property
    def quotes(self) -> list[Quote]:
        path = self.path(QUOTES)
        quotes = Quotes.load(path).quotes if path.exists() else []
        if strays := {quote.track for quote in quotes} - self.tracks.keys():
            raise EpsballError(f"{path}: {unknown('track', min(strays), self.tracks)}")
        return quotes

    def _challenges_to(self, entry: Entry) -> dict[str, Challenge]:
        known = self._challenges_in(entry.track)
        found = {p: c for name in entry.classifiers for p, c in known.get(name, {}).items()}
        return dict(sorted(found.items()))

    def _challenges_in(self, track: str) -> "_ByClassifier":
        if track not in self._challenges:
            found: _ByClassifier = defaultdict(dict)
            for place in self._under(f"challenges/{track}", ".json"):
                challenge, inputs = Challenge.load(self.path(place)), self.path(inputs_of(place))
                if not inputs.is_file() or file_digest(inputs) != challenge.inputs_digest:
                    raise EpsballError(f"{inputs} is missing, or does not match its digest.")
                if _examples_in(inputs) != challenge.examples:
                    raise EpsballError(f"{self.folder / place} does not describe its inputs.")
                found[challenge.classifier][place] = challenge
            self._challenges[track] = found
        return self._challenges[track]

    def _under(self, part: str, suffix: str) -> list[str]:
        """Without the hidden files that editors and macOS leave."""
        paths = (p for p in self.path(part).rglob(f"*{suffix}") if not p.name.startswith("."))
        return sorted((path.relative_to(self.folder).as_posix() for path in paths), key=str)


_ByClassifier = dict[str, dict[str, Challenge]]


def _examples_in(path: Path) -> object:
    try:
        with safetensors.safe_open(path, "np") as file:
            return file.get_tensor("examples").tolist()
    except (safetensors.SafetensorError, TypeError):
        return None


def slug(name: str) -> str:
    words = re.findall(r"[a-z0-9]+", name.lower())
    if not words or not name.isascii():
        words.append(hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8])
    return "-".join(words)


def place_of(entry: AnyEntry, provisional: bool) -> str:
    return f"{PROVISIONAL if provisional else RANKED}/{entry.track}/{slug(entry.name)}.json"


def inputs_of(challenge: str) -> str:
    return f"{challenge.removesuffix('.json')}.safetensors"


def trials_of(track: Track) -> str:
    return f"attacks/{track.name}.json"
