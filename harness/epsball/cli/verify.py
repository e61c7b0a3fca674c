"""`epsball verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import epsball
from epsball.cli.output import AsJson, BatchSize, Device, chatter_to_stderr, say, say_json


def verify(
    run: Annotated[Path, Argument(help="The folder that `evaluate --out` wrote.")],
    model: Annotated[
        str | None, Option(help="The model, if it has moved or the record cannot load it.")
    ] = None,
    weights: Annotated[Path | None, Option(help="The weights file, if it has moved.")] = None,
    trust_code: Annotated[
        bool, Option("--trust-code", help="Run the model code that someone else's record names.")
    ] = False,
    certificates: Annotated[
        bool, Option(help="Check the certificates, which can cost as much as their proof.")
    ] = True,
    device: Device = None,
    batch_size: BatchSize = None,
    as_json: AsJson = False,
) -> None:
    """Check a stored run's digests, and score all its inputs again."""
    from epsball.evaluation.stored import finished_folder

    with chatter_to_stderr():
        found = epsball.verify(
            finished_folder(run).path,
            model,
            weights=weights,
            trust_code=trust_code,
            certificates=certificates,
            device=device,
            batch_size=batch_size,
        )
    if as_json:
        say_json({"ok": found.ok, **asdict(found)})
    else:
        say(f"The run {'holds' if found else 'does NOT hold'}.")
        for problem in found.problems:
            say(f"  {problem}")
        robust = found.robust_accuracy
        figure = f"{found.success_rate:.2%} success" if robust is None else f"{robust:.2%} robust"
        rest = f", {figure}, {_counted(found.breaks, 'break')}."
        say(
            f"Measured again on {_counted(found.n, 'example')}: {found.clean_accuracy:.2%} clean"
            + (rest if found.attacked else ". No attack ran, so it has no robust accuracy.")
        )
        if found.certificates is not None:
            verb = "was" if found.certificates == 1 else "were"
            say(f"{_counted(found.certificates, 'certificate')} {verb} shown again.")
        elif not certificates:
            say("The certificates were not checked.")
        if found.unchecked:
            say(f"Below the largest budget, the {' and '.join(found.unchecked)} were not checked.")
        say(
            "The model is random, so the accuracies were compared statistically, on new draws."
            if found.statistical
            else f"Rounding tolerance: {found.tolerance:g} of an example's largest logit."
        )
        say("The ball and the box were checked with no tolerance.")
    if not found:
        raise Exit(1)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
