"""`epsball pictures`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import epsball
from epsball.cli.evaluate import MODEL_OPTIONS, taking
from epsball.cli.output import AsJson, PlotFormat
from epsball.cli.several import Seed, run_study
from epsball.errors import EpsballError


@taking(
    f"{MODEL_OPTIONS} dataset train_dataset norm eps target suite attack certifier defense "
    "detector n device batch_size"
)
def pictures(
    source: Annotated[
        str, Argument(metavar="MODEL", help="As for evaluate, or the folder of a finished run.")
    ],
    out: Annotated[Path, Option(help="A folder for the pictures and the tables.")] = Path(
        "pictures"
    ),
    count: Annotated[int | None, Option(help="How many examples to show. By default 6.")] = None,
    example: Annotated[
        list[int] | None, Option(help="The number of an example to show. May be repeated.")
    ] = None,
    budgets: Annotated[
        str | None, Option(help="The eps to attack them at again: 2/255,4/255,8/255, or none.")
    ] = None,
    magnify: Annotated[float | None, Option(help="The factor on the perturbations.")] = None,
    class_names: Annotated[
        Path | None, Option(help="A file with the classes' names, one a line.")
    ] = None,
    model: Annotated[
        str | None, Option(help="A finished run's model, if its record cannot load it.")
    ] = None,
    seed: Seed = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Draw breaks, the same examples at several eps, results by class and a loss surface."""
    if example and count is not None:
        raise EpsballError("Give --count or --example, not both.")
    options |= {"model": model, "examples": example or count, "class_names": class_names}
    options |= {"magnify": magnify, "seed": seed, "out": out, "plot_format": plot_format}
    if budgets is not None:
        options["budgets"] = () if budgets.strip().lower() == "none" else budgets.split(",")
    run_study(epsball.pictures, source, options, as_json)
