"""`epsball corruptions`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import epsball
from epsball.cli.evaluate import MODEL_OPTIONS, RUN_OPTIONS, keywords, taking
from epsball.cli.output import AsJson, PlotFormat, ReportFolder, deliver
from epsball.cli.several import Models

if TYPE_CHECKING:
    from epsball.reporting.report import Report


@taking(f"{MODEL_OPTIONS} dataset defense {RUN_OPTIONS}")
def corruptions(
    models: Models,
    corruption: Annotated[
        list[str] | None, Option(help="By default the 15 common ones. May be repeated.")
    ] = None,
    severity: Annotated[
        list[int] | None, Option(help="From 1 to 5; by default all. May be repeated.")
    ] = None,
    published: Annotated[
        Path | None,
        Option(help="The folder of CIFAR-10-C or ImageNet-C, to read in place of generating."),
    ] = None,
    out: ReportFolder = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure accuracy under noise, blur, weather and digital damage."""
    from epsball.reporting.progress import progress_bar

    def make() -> "Report":
        with progress_bar() as progress:
            return epsball.corruptions(
                models,
                corruptions=corruption or None,
                severities=severity or None,
                published=published,
                out=out,
                plot_format=plot_format,
                progress=progress,
                **keywords(options),
            )

    deliver(make, as_json, out)
