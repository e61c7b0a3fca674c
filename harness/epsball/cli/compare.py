"""`epsball compare`."""

from typing import Annotated, Any

from typer import Argument, Option

import epsball
from epsball.cli.evaluate import MODEL_OPTIONS, taking
from epsball.cli.output import AsJson, PlotFormat, ReportFolder
from epsball.cli.several import SEVERAL, Seed, run_study


@taking(
    f"{MODEL_OPTIONS} dataset train_dataset norm eps target defense detector n device batch_size "
    "shard_size workers"
)
def compare(
    models: Annotated[
        list[str],
        Argument(metavar="MODEL...", help=f"{SEVERAL} Or else the folders of finished runs."),
    ],
    attack: Annotated[
        list[str] | None, Option(help="An attack to run alone on each model. May be repeated.")
    ] = None,
    suite: Annotated[
        list[str] | None, Option(help="A suite, likewise. With no attack, it is standard.")
    ] = None,
    transfer: Annotated[bool, Option(help="Show each model's breaks to the others.")] = True,
    transfer_steps: Annotated[
        int, Option(help="The gradient steps that deepen a break before that.")
    ] = 20,
    seed: Seed = None,
    out: ReportFolder = None,
    plot_format: PlotFormat = "png",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Put attacks side by side on one model, or models side by side."""
    study = {"suite": suite or None, "transfer": transfer, "transfer_steps": transfer_steps}
    given = (
        options | study | {"attack": attack, "seed": seed, "out": out, "plot_format": plot_format}
    )
    run_study(epsball.compare, models, given, as_json)
