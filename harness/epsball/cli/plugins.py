"""`epsball plugins`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from epsball.cli.once import EachOptionOnce
from epsball.cli.output import AsJson, chatter_to_stderr, say, say_json
from epsball.errors import EpsballError
from epsball.registry import Registry

KINDS = "model, attack, defense, detector, certifier or corruption"

app = typer.Typer(help="List, start and check plugins.", no_args_is_help=True)


@app.command("list", cls=EachOptionOnce)
def list_plugins(as_json: AsJson = False) -> None:
    """List every model, attack, defense, detector, certifier, data set, suite and corruption."""
    from epsball.reporting.catalogue import catalogue, show

    with chatter_to_stderr():
        listed = catalogue(Registry())
    if as_json:
        say_json(listed)
    else:
        show(listed)


@app.command(cls=EachOptionOnce)
def new(
    name: Annotated[str, Argument(help="The method's name, and its new folder's: my-attack.")],
    kind: Annotated[str, Option(help=f"A {KINDS}.")],
) -> None:
    """Write a package with a small working plugin, its tests and a README."""
    from epsball.scaffold import COMMANDS, write_plugin

    with chatter_to_stderr():
        folder = write_plugin(name, kind, Path(), Registry())
    (code,) = folder.glob(f"src/*/{kind}.py")
    say(f"Wrote {folder}. Its {kind} is in {code}. Next:")
    say(f"  pip install --editable ./{folder}")
    say(f"  epsball plugins check {name}")
    say(f"  epsball {COMMANDS[kind].format(name)}")


@app.command(cls=EachOptionOnce)
def check(
    name: Annotated[str, Argument(help="NAME or NAME:option=value. A small budget is quicker.")],
    kind: Annotated[str | None, Option(help=f"A {KINDS}. By default all of this name.")] = None,
    examples: Annotated[
        int | None, Option(min=0, help="How many random cases follow the fixed ones.")
    ] = None,
    shape: Annotated[
        str | None, Option(help="The images that a model, defense or corruption takes: 3x64x64.")
    ] = None,
) -> None:
    """Run the conformance kit on an installed plugin."""
    settings: dict[str, Any] = {} if examples is None else {"examples": examples}
    if shape is not None:
        if not re.fullmatch("x".join([r"[1-9]\d{0,3}"] * 3), shape):
            raise EpsballError(f"Write the shape as CHANNELSxHEIGHTxWIDTH, not {shape!r}.")
        settings["shape"] = tuple(map(int, shape.split("x")))
    print(
        "Checking. A method runs about a hundred times, so give a costly one a small budget.",
        file=sys.stderr,
    )
    from epsball.testing import check_plugin

    try:
        with chatter_to_stderr():
            kinds = check_plugin(name, kind, **settings)
    except AssertionError as failure:
        for line in f"Failed: {failure}".splitlines():
            say(line)
        raise typer.Exit(1) from None
    say(f"The {' and the '.join(kinds)} {name} passed every check.")
