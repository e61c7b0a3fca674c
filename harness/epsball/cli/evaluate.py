"""`epsball evaluate`."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

import epsball
from epsball.cli.output import AsJson, BatchSize, Device, WorkerCount, chatter_to_stderr, say_json
from epsball.errors import EpsballError
from epsball.workers.launcher import leads, team_of

DEMO_MODEL, DEMO_DATA, DEMO_EXAMPLES = "mnist-robust", "mnist", 1000
MODEL_OPTIONS = "weights weights_key trust_code mean std output threshold"
RUN_OPTIONS = "n seed device batch_size"
KEYWORDS = {
    "dataset": "data",
    "train_dataset": "train_data",
    "defense": "defenses",
    "attack": "attacks",
}

Command = TypeVar("Command", bound=Callable[..., None])


def evaluate(
    model: Annotated[
        str | None,
        Argument(
            help="A registered name, file.py:callable, package.module:callable, an .onnx or .pt2 "
            "file, a training run's folder, or MODEL@WEIGHTS. By default "
            f"{DEMO_MODEL}, on the first {DEMO_EXAMPLES:,} MNIST test images."
        ),
    ] = None,
    weights: Annotated[Path | None, Option(help="A checkpoint to load into the model.")] = None,
    weights_key: Annotated[
        str | None, Option(help="Which entry to load, when the checkpoint holds several.")
    ] = None,
    trust_code: Annotated[
        bool, Option("--trust-code", help="Open a torch.export archive, which can run code.")
    ] = False,
    mean: Annotated[
        str | None, Option(help="Normalisation to put in front of the model: 0.49,0.48,0.45.")
    ] = None,
    std: Annotated[str | None, Option(help="Goes with --mean.")] = None,
    output: Annotated[
        str | None, Option(help="The logits' key or position, if the model returns more.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="For one output: the value above which the class is 1.")
    ] = None,
    clean_accuracy: Annotated[
        float | None, Option(help="What the model should score, such as 0.85. Far off, it stops.")
    ] = None,
    dataset: Annotated[
        str | None,
        Option(help="A name, an .npz, a CSV or a folder of class folders."),
    ] = None,
    train_dataset: Annotated[
        str | None, Option(help="Data for a method to prepare on. By default the training split.")
    ] = None,
    norm: Annotated[
        str | None,
        Option(help="Linf, L2, L1, L0, L0-pixels, patch or texture. By default the data set's."),
    ] = None,
    eps: Annotated[str | None, Option(help="The budget in pixel units: 0.3 or 8/255.")] = None,
    target: Annotated[
        str | None, Option(help="What a break must reach: a class, random or least-likely.")
    ] = None,
    suite: Annotated[
        str | None, Option(help="NAME or NAME:option=value. By default standard.")
    ] = None,
    attack: Annotated[
        list[str] | None, Option(help="An attack to run in place of a suite. May be repeated.")
    ] = None,
    certifier: Annotated[
        list[str] | None, Option(help="A certifier, for a proven lower bound. May be repeated.")
    ] = None,
    defense: Annotated[
        list[str] | None, Option(help="A transformation in front of the model. May be repeated.")
    ] = None,
    detector: Annotated[
        str | None, Option(help="A detector that a break must pass: NAME or a saved file.")
    ] = None,
    n: Annotated[int | None, Option("-n", help="Evaluate the first N examples.")] = None,
    seed: Annotated[int, Option(help="Fixes every draw.")] = 0,
    device: Device = None,
    batch_size: BatchSize = None,
    shard_size: Annotated[
        int | None, Option(help="How many examples are attacked, stored and resumed together.")
    ] = None,
    workers: WorkerCount = None,
    out: Annotated[
        Path | None,
        Option(help="A folder for the record and the adversarial inputs. A run there resumes."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a classifier's accuracy, clean and under attack."""
    run_and_report(epsball.evaluate, **locals())


def taking(names: str) -> Callable[[Command], Command]:
    """Gives a command these options of `evaluate`, which arrive as its extra keywords."""
    theirs = inspect.signature(evaluate).parameters

    def extend(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        borrowed = [theirs[name] for name in names.split()]
        command.__signature__ = inspect.Signature([*own, *borrowed])  # type: ignore[attr-defined]
        return command

    return extend


def keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Options of the command `evaluate`, as keywords of `epsball.evaluate`."""
    found = {KEYWORDS.get(name, name): value for name, value in options.items()}
    found |= {name: _numbers(f"--{name}", found[name]) for name in ("mean", "std") if name in found}
    if "workers" in found:
        found["workers"] = team_of(found["workers"])
    return found | ({"attacks": found["attacks"] or None} if "attacks" in found else {})


def run_and_report(
    run: Callable[..., Any], model: str | None, dataset: str | None, as_json: bool, **options: Any
) -> None:
    """Calls `epsball.evaluate` or `epsball.certify`. The other options are its keywords."""
    from epsball.reporting.progress import progress_bar
    from epsball.reporting.result import show, summary

    options = keywords(options)
    if model is None:
        if options["weights"] is not None:
            raise EpsballError("Name the model that --weights belongs to.")
        if dataset not in (None, DEMO_DATA):
            raise EpsballError(f"Name the model to evaluate on {dataset}.")
        model, options["n"] = DEMO_MODEL, DEMO_EXAMPLES if options["n"] is None else options["n"]
        print(
            f"No model was named, so this is the bundled {model} on the first {options['n']:,} "
            "MNIST test images.",
            file=sys.stderr,
        )
    with chatter_to_stderr(), progress_bar() as progress:
        result = run(model, dataset, progress=progress, **options)
    if not leads(options["workers"]):
        return
    if as_json:
        say_json(summary(result))
    else:
        show(result)


def _numbers(option: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise EpsballError(f"{option} takes numbers separated by commas, not {text!r}.") from None
