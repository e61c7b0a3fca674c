"""`epsball curve`."""

from typing import Annotated, Any

from typer import Option

import epsball
from epsball.cli.evaluate import MODEL_OPTIONS, RUN_OPTIONS, taking
from epsball.cli.output import AsJson, PlotFormat, ReportFolder
from epsball.cli.several import Models, run_study

SEARCH_OPTIONS = "dataset train_dataset norm suite attack certifier defense"


@taking(f"{MODEL_OPTIONS} {SEARCH_OPTIONS} {RUN_OPTIONS} shard_size workers")
def curve(
    models: Models,
    eps: Annotated[
        list[str] | None,
        Option(help="The budgets: 2/255,4/255,8/255. By default ten around one, or the track's."),
    ] = None,
    out: ReportFolder = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure robust accuracy against eps, for one model or several."""
    options |= {"eps": eps and ",".join(eps), "out": out, "plot_format": plot_format}
    run_study(epsball.curve, models, options, as_json)
