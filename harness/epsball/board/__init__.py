"""The leaderboard. Each `epsball leaderboard` command is a function here."""

from typing import TYPE_CHECKING

from epsball.importing import imported

if TYPE_CHECKING:
    from epsball.board.building import build, stale
    from epsball.board.challenging import challenge
    from epsball.board.checking import check
    from epsball.board.folder import Board
    from epsball.board.submission import add
    from epsball.board.trials import trial
else:
    _HOMES = {
        "Board": "folder",
        "add": "submission",
        "build": "building",
        "challenge": "challenging",
        "check": "checking",
        "stale": "building",
        "trial": "trials",
    }

    def __getattr__(name):
        # Building needs no torch, which the others import.
        if name in _HOMES:
            return getattr(imported(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["Board", "add", "build", "challenge", "check", "stale", "trial"]
