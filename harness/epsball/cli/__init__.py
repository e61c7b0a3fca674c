"""The `epsball` command. A command imports torch only once it runs, so help is instant."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from epsball.cli import leaderboard, plugins
from epsball.cli.certify import certify
from epsball.cli.compare import compare
from epsball.cli.corruptions import corruptions
from epsball.cli.curve import curve
from epsball.cli.evaluate import evaluate
from epsball.cli.explain import explain
from epsball.cli.output import news_to_stderr
from epsball.cli.pictures import pictures
from epsball.cli.shift import shift
from epsball.cli.stopping import clean_stops, complain
from epsball.cli.table import table
from epsball.cli.train import train
from epsball.cli.verify import verify
from epsball.cli.warming import WithTorch
from epsball.errors import EpsballError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
command = app.command(cls=WithTorch)
command(evaluate)
command(certify)
command(verify)
command(curve)
command(train)
command(corruptions)
command(compare)
command(pictures)
command(table)
command(shift)
command(explain)
app.add_typer(leaderboard.app, name="leaderboard")
app.add_typer(plugins.app, name="plugins")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"epsball {version('epsball')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """How robust is this classifier, really? Start with `epsball evaluate`."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits 0 on success, 1 if a check fails, 2 on an error to mend, and 128 + a signal."""
    # A last collection of torch's objects, which are about to go anyway, takes a third of a second.
    atexit.register(gc.freeze)
    try:
        with clean_stops(), news_to_stderr():
            app(arguments, prog_name="epsball")
    except EpsballError as error:
        complain(f"Error: {error}", error)
        sys.exit(2)
