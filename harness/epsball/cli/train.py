"""`epsball train`."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import epsball
from epsball.cli.output import AsJson, Device, WorkerCount, chatter_to_stderr, say, say_json
from epsball.workers.launcher import leads, team_of

if TYPE_CHECKING:
    from epsball.records.training import Epoch


def train(
    recipe: Annotated[Path, Argument(help="A TOML file.")],
    settings: Annotated[
        list[str] | None,
        Option("--set", help="Change a recipe key: lr=0.1 or stages.2.epochs=5. May be repeated."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="The run's folder; runs/RECIPE by default. An unfinished run there resumes."),
    ] = None,
    device: Device = None,
    workers: WorkerCount = None,
    as_json: AsJson = False,
) -> None:
    """Train a model as a recipe says."""
    from epsball.training.reading import parse_overrides

    folder = out or Path("runs", recipe.stem)
    overrides, team = parse_overrides(settings or []), team_of(workers)
    with chatter_to_stderr(), _progress() as progress:
        run = epsball.train(
            recipe, out=folder, overrides=overrides, device=device, workers=team, progress=progress
        )
    if not leads(team):
        return
    collapses = [epoch.epoch for epoch in run.epochs if epoch.collapsed]
    if as_json:
        kept = run.best.model_dump(include={"epoch", "clean_accuracy", "robust_accuracy"})
        rows = [epoch.model_dump() for epoch in run.epochs]
        say_json({"folder": str(folder), **kept, "collapses": collapses, "epochs": rows})
        return
    if collapses:
        say(f"PGD accuracy collapsed in epoch {collapses[0]} (catastrophic overfitting).")
    say(
        f"Kept epoch {run.best.epoch} of {len(run.epochs)}: {_accuracies(run.best)} "
        f"at {run.threat}, on the validation split."
    )
    threat = f"--norm {run.threat.norm} --eps {str(run.threat).split()[-1]}"
    say(f"To measure it on the test set: epsball evaluate {shlex.quote(str(folder))} {threat}")


def _accuracies(epoch: Epoch) -> str:
    return f"{epoch.clean_accuracy:.1%} clean, {epoch.robust_accuracy:.1%} under PGD"


@contextmanager
def _progress() -> Iterator[Callable[[epsball.TrainingProgress], None]]:
    """A line for each epoch on standard error, and a bar where that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    console, shown = Console(stderr=True, highlight=False), 0
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=None)

        def update(progress: epsball.TrainingProgress) -> None:
            nonlocal shown
            bar.update(task, completed=progress.done, total=progress.total)
            for epoch in progress.epochs[shown:]:
                console.print(
                    f"Epoch {epoch.epoch}/{progress.total}: loss {epoch.loss:.4f}, "
                    f"{_accuracies(epoch)}, {epoch.seconds:.0f} s"
                    + (", collapsed" if epoch.collapsed else "")
                )
            shown = len(progress.epochs)

        yield update
