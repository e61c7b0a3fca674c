"""`epsball shift`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import epsball
from epsball.cli.output import AsJson, Device, PlotFormat, deliver

if TYPE_CHECKING:
    from epsball.reporting.report import Report

DOMAIN = "a data set, a path, clean, or a corruption such as fog or fog@3. May be repeated."


def shift(
    recipe: Annotated[Path, Argument(help="A TOML file.")],
    train: Annotated[list[str], Option(help=f"A domain to train on: {DOMAIN}")],
    test: Annotated[list[str], Option(help="A domain to test on. May be repeated.")],
    alone: Annotated[
        str, Option(help="Which training domains also get a model alone: first, each or none.")
    ] = "first",
    settings: Annotated[
        list[str] | None, Option("--set", help="Change a recipe key, as for train.")
    ] = None,
    test_dataset: Annotated[
        str | None, Option(help="The images to corrupt for testing, if the data has no test split.")
    ] = None,
    n: Annotated[int | None, Option("-n", help="Test on the first N of each domain.")] = None,
    device: Device = None,
    out: Annotated[
        Path | None, Option(help="A folder for the tables, the plot and the training runs.")
    ] = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
) -> None:
    """Train on several domains, and find the worst of those that were unseen."""
    from epsball.reporting.progress import progress_bar
    from epsball.training.reading import parse_overrides

    def make() -> "Report":
        with progress_bar() as progress:
            return epsball.shift(
                recipe,
                train,
                test,
                alone=alone,
                test_data=test_dataset,
                n=n,
                overrides=parse_overrides(settings or []),
                device=device,
                out=out,
                plot_format=plot_format,
                progress=progress,
            )

    deliver(make, as_json, out)
