"""Checks every entry that rests on a changed file: `check_entries.py BOARD [--trust-code]`.

Standard input has the changed files, one a line, as paths from the board's folder.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from epsball.board import Board
from epsball.board.folder import Row

DOWNLOAD = "curl --fail --location --silent --show-error --proto =https --proto-redir =https"


def holds(board: Board, row: Row, flags: list[str]) -> bool:
    command = [sys.executable, "-m", "epsball", "leaderboard", "check", board.folder / row.place]
    with tempfile.TemporaryDirectory() as scratch:
        if (model := row.entry.model) and model.file and model.link and not model.kept:
            file = Path(scratch, Path(model.file).name)
            limits = "--max-filesize", "4G", "--max-time", "1200"
            subprocess.run([*DOWNLOAD.split(), *limits, "--output", file, "--url", model.link])
            command += ["--weights", file]
        return subprocess.run([*command, "--no-record", *flags]).returncode == 0


def main() -> int:
    board, changed = Board(sys.argv[1]), set(sys.stdin.read().splitlines())
    rows = [row for row in board.rows() if row.files & changed]
    failed = [row.place for row in rows if not holds(board, row, sys.argv[2:])]
    for place in sorted(changed):
        removed = place.startswith("challenges/") and not (board.folder / place).exists()
        if removed or place == "tracks.json":
            print(f"A change to {place!r} can raise a figure, so a maintainer must judge it.")
            failed.append(place)
    print(f"Entries checked: {len(rows)}. Not passed: {failed or 'none'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
