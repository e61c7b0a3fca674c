"""What the commands share that take several models, or finished runs in their place."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from epsball.cli.evaluate import keywords
from epsball.cli.output import deliver
from epsball.workers.launcher import leads

if TYPE_CHECKING:
    from epsball.reporting.report import Report

SEVERAL = (
    "As for evaluate. MODEL@WEIGHTS gives one its own weights, and "
    "MODEL@WEIGHTS,name=mine,mean=[0.5,0.5,0.5],std=0.25 its own name and normalisation."
)
Models = Annotated[list[str], Argument(metavar="MODEL...", help=SEVERAL)]
Seed = Annotated[int | None, Option(help="Fixes every draw. By default 0.")]


def run_study(
    study: Callable[..., "Report"], subject: object, options: dict[str, Any], as_json: bool
) -> None:
    """Calls `study` with the options that were given, shows its progress, and prints its report."""
    from epsball.reporting.progress import progress_bar

    given = {key: value for key, value in keywords(options).items() if value not in (None, [])}

    def make() -> "Report":
        with progress_bar() as progress:
            return study(subject, progress=progress, **given)

    deliver(make, as_json, given.get("out"), leads(given.get("workers")))
