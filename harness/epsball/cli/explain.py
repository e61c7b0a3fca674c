"""`epsball explain`."""

from typing import Annotated, Any

from typer import Argument, Option

import epsball
from epsball.cli.evaluate import MODEL_OPTIONS, keywords, taking
from epsball.cli.output import AsJson, PlotFormat, ReportFolder, deliver


@taking(f"{MODEL_OPTIONS} dataset train_dataset norm eps suite attack seed device batch_size")
def explain(
    model: Annotated[
        str | None, Argument(help="As for evaluate. Only the theory features needs one.")
    ] = None,
    theory: Annotated[
        list[str] | None,
        Option(
            help="linear, tilting, features or trade-off, as NAME or NAME:option=value. May be "
            "repeated. By default the experiments that train no network."
        ),
    ] = None,
    n: Annotated[
        int | None,
        Option("-n", help="Use the first N test examples. By default 1,000 of a named data set."),
    ] = None,
    out: ReportFolder = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Test the theories of why adversarial examples exist."""
    from epsball.reporting.progress import progress_bar

    given = keywords(options | {"theory": theory, "n": n, "out": out, "plot_format": plot_format})

    def make() -> Any:
        with progress_bar() as progress:
            return epsball.explain(model, progress=progress, **given)

    deliver(make, as_json, out)
