"""A leaderboard's folder: one file an entry, and the page that is generated from them."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from epsball.board.pages import GENERATED, render
from epsball.board.tracks import shortfall
from epsball.errors import EpsballError
from epsball.records.entry import Entry
from epsball.records.files import write_atomically

RANKED, PROVISIONAL = "entries", "provisional"


@dataclass(frozen=True)
class Board:
    folder: Path

    @property
    def page(self) -> Path:
        return self.folder / "README.md"

    def add(self, entry: Entry, replace: bool = False) -> Path:
        """Stores `entry`, rebuilds the page, and returns the entry's file."""
        self._check_page_is_ours()
        place, entries = _place(entry), self._entries() if self.folder.exists() else {}
        if entries.get(place, entry) != entry and not replace:
            raise EpsballError(
                f"{self.folder / place} already holds another run. "
                "Choose another --name, or add --replace."
            )
        entry.save(self.folder / place)
        self.build()
        return self.folder / place

    def build(self) -> None:
        self._check_page_is_ours()
        write_atomically(self.page, render(self._entries()))

    def up_to_date(self) -> bool:
        return self._current_page() == render(self._entries())

    def _entries(self) -> dict[str, Entry]:
        """Every entry, by its place in the folder."""
        if not self.folder.is_dir():
            raise EpsballError(f"There is no folder {self.folder}. Name the board with --board.")
        entries = {}
        for part in (RANKED, PROVISIONAL):
            for path in sorted((self.folder / part).rglob("*.json")):
                entry = Entry.load(path)
                try:
                    place = _place(entry)
                except EpsballError as error:
                    raise EpsballError(f"{path}: {error}") from None
                if path != self.folder / place:
                    raise EpsballError(f"{path} belongs at {self.folder / place}.")
                entries[place] = entry
        return entries

    def _current_page(self) -> str | None:
        try:
            return self.page.read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise EpsballError(f"Cannot read {self.page}: {error.strerror}.") from None

    def _check_page_is_ours(self) -> None:
        if (page := self._current_page()) and GENERATED not in page:
            raise EpsballError(
                f"{self.page} is not a generated page, so it was left alone. "
                "Move it, or name another folder with --board."
            )


def _place(entry: Entry) -> str:
    words = re.findall(r"[a-z0-9]+", entry.name.lower())
    if not words or not entry.name.isascii():
        words.append(hashlib.sha256(entry.name.encode()).hexdigest()[:8])
    return f"{PROVISIONAL if shortfall(entry) else RANKED}/{entry.track}/{'-'.join(words)}.json"
