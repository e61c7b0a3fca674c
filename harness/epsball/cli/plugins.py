"""`epsball plugins`."""

import typer

from epsball.cli.output import AsJson, chatter_to_stderr, say_json
from epsball.registry import Registry

app = typer.Typer(help="Look at the installed plugins.", no_args_is_help=True)


@app.command("list")
def list_plugins(as_json: AsJson = False) -> None:
    """List every model, attack, defense, certifier, data set and suite."""
    from epsball.reporting.catalogue import catalogue, show

    with chatter_to_stderr():
        listed = catalogue(Registry())
    if as_json:
        say_json(listed)
    else:
        show(listed)
