"""`epsball leaderboard`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from epsball.cli.output import say

app = Typer(help="Keep a leaderboard of stored runs.", no_args_is_help=True)

BoardFolder = Annotated[Path, Option(help="The leaderboard's folder.")]


@app.command()
def add(
    run: Annotated[Path, Argument(help="The folder that `evaluate --out` wrote.")],
    name: Annotated[str | None, Option(help="The row's name. By default the model's.")] = None,
    method: Annotated[str | None, Option(help="How the model was trained or defended.")] = None,
    credit: Annotated[str | None, Option(help="Who made the model.")] = None,
    link: Annotated[str | None, Option(help="The address of its paper or weights.")] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace the entry of the same name and standing.")
    ] = False,
    board: BoardFolder = Path("leaderboard"),
) -> None:
    """Add a run as an entry, and rebuild the page."""
    from epsball.board.board import Board
    from epsball.board.submission import entry_of
    from epsball.board.tracks import shortfall

    entry = entry_of(run, name=name, method=method, credit=credit, link=link)
    say(f"Wrote {Board(board).add(entry, replace)}.")
    if reason := shortfall(entry):
        say(f"The entry is provisional and has no rank: {reason}.")


@app.command()
def build(
    check: Annotated[
        bool, Option("--check", help="Write nothing, and exit 1 if the page is stale.")
    ] = False,
    board: BoardFolder = Path("leaderboard"),
) -> None:
    """Write the board's README.md from its entries."""
    from epsball.board.board import Board

    chosen = Board(board)
    if not check:
        chosen.build()
        say(f"Wrote {chosen.page}.")
    elif chosen.up_to_date():
        say(f"{chosen.page} is up to date.")
    else:
        say(f"{chosen.page} is stale. Run `epsball leaderboard build`.")
        raise Exit(1)
