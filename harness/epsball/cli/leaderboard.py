"""`epsball leaderboard`."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Exit, Option, Typer

from epsball import board as boards
from epsball.cli.evaluate import keywords, taking
from epsball.cli.once import EachOptionOnce
from epsball.cli.output import AsJson, chatter_to_stderr, say, say_json
from epsball.errors import some

app = Typer(help="Keep a leaderboard whose rows can be checked.", no_args_is_help=True)

BoardFolder = Annotated[Path, Option(help="The leaderboard's folder.")]
EntryName = Annotated[str, Argument(help="An entry's file, or its name on the board.")]
EntryBoard = Annotated[
    Path | None, Option(help="The board of a named entry. By default leaderboard.")
]
ModelSpec = Annotated[str | None, Option(help="The model, in place of what the entry names.")]
Weights = Annotated[Path | None, Option(help="The weights, if the board does not hold them.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the code that the entry names.")]
Data = Annotated[str | None, Option(help="The track's data, if it is not in the data folder.")]
LOADING = "weights_key mean std device batch_size"

T = TypeVar("T")


@app.command(cls=EachOptionOnce)
def add(
    run: Annotated[Path, Argument(help="The --out folder of `evaluate` or `corruptions`.")],
    name: Annotated[str | None, Option(help="The row's name. By default the model's.")] = None,
    method: Annotated[str | None, Option(help="How the model was trained or defended.")] = None,
    architecture: Annotated[str | None, Option(help="Such as ResNet-18.")] = None,
    extra_data: Annotated[
        bool, Option("--extra-data", help="It was trained on more than the training split.")
    ] = False,
    credit: Annotated[str | None, Option(help="Who made the model.")] = None,
    link: Annotated[str | None, Option(help="The address of its paper or project.")] = None,
    weights_link: Annotated[
        str | None, Option(help="Where to download the weights, which are then not copied.")
    ] = None,
    weights: Annotated[Path | None, Option(help="The weights file, if it has moved.")] = None,
    recipe: Annotated[Path | None, Option(help="The training recipe.")] = None,
    of: Annotated[str | None, Option(help="Which model, from a run of several.")] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace the entry of the same name and standing.")
    ] = False,
    board: BoardFolder = Path("leaderboard"),
) -> None:
    """Add a run as an entry, copy its model to the board, and rebuild the pages."""
    added = boards.add(**locals())
    say(f"Wrote {added.path}.")
    for path in added.copied:
        say(f"Copied {path}.")
    model = added.row.entry.model
    if model and not (model.spec or model.file):
        say("The run was made from a model object, so a check of it must name the --model.")
    elif model and model.file and not (model.kept or model.link):
        say("The weights are gone or over 2 MiB, so others cannot check it. Give --weights-link.")
    if reason := added.row.apart:
        say(f"The entry is provisional and has no rank: {reason}.")


@app.command(cls=EachOptionOnce)
def build(
    check: Annotated[
        bool, Option("--check", help="Write nothing, and exit 1 if the pages are stale.")
    ] = False,
    board: BoardFolder = Path("leaderboard"),
) -> None:
    """Write the board's pages, plots, JSON and CSV from its entries."""
    changed = some(map(str, boards.stale(board) if check else boards.build(board)), 3)
    if not changed:
        say(f"The pages in {board} are up to date.")
    elif check:
        say(f"Some pages are stale: {changed}. Run `epsball leaderboard build`.")
        raise Exit(1)
    else:
        say(f"Updated {changed}.")


@app.command(cls=EachOptionOnce)
@taking(LOADING)
def check(
    entry: EntryName,
    run: Annotated[Path | None, Option(help="Its run folder, to replay the evidence.")] = None,
    sample: Annotated[int, Option(help="How many survivors to attack afresh.")] = 1000,
    repeat: Annotated[
        bool, Option("--repeat", help="Also make the whole run again from its seed.")
    ] = False,
    seed: Annotated[int | None, Option(help="Repeats an earlier check. By default new.")] = None,
    record: Annotated[bool, Option(help="Store a few breaks as a challenge.")] = True,
    trust_code: TrustCode = False,
    model: ModelSpec = None,
    weights: Weights = None,
    dataset: Data = None,
    published: Annotated[
        Path | None, Option(help="The folder of CIFAR-10-C, for an entry on it.")
    ] = None,
    board: EntryBoard = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Check an entry. Exits 0 if it holds, 1 if it is refused, and 2 if it cannot be checked."""
    given = dict(locals())
    found = _call(boards.check, given)
    if as_json:
        say_json({"ok": found.ok, **_plain(asdict(found))})
    else:
        say(f"{found.entry} {'holds' if found else 'is REFUSED'}.")
        for line in [*found.problems, *(f"- {line}" for line in found.done)]:
            say(line)
        if found.provisional:
            say(f"It is provisional: {found.provisional}.")
        if found.challenge:
            say(f"Stored {found.challenge}. The best-known figure is now {found.best_known:.2%}.")
        say(f"To repeat this check, add --seed {found.seed}.")
    if not found:
        raise Exit(1)


@app.command(cls=EachOptionOnce)
@taking(f"seed {LOADING}")
def challenge(
    entry: EntryName,
    attack: Annotated[list[str] | None, Option(help="An attack. Several run in turn.")] = None,
    suite: Annotated[str | None, Option(help="A suite, in place of attacks.")] = None,
    inputs: Annotated[
        Path | None, Option(help="Adversarial inputs, as .safetensors, .npy, .npz or .pt.")
    ] = None,
    n: Annotated[int | None, Option("-n", help="Keep to the first N examples.")] = None,
    name: Annotated[str | None, Option(help="What to call the attack.")] = None,
    credit: Annotated[str | None, Option(help="Who made the attack.")] = None,
    link: Annotated[str | None, Option(help="The address of its paper or code.")] = None,
    trust_code: TrustCode = False,
    model: ModelSpec = None,
    weights: Weights = None,
    dataset: Data = None,
    run: Annotated[
        Path | None, Option(help="Its run folder, if the board does not hold its detector.")
    ] = None,
    board: EntryBoard = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Attack an entry's survivors. Breaks that the referee accepts lower its best-known figure."""
    given = dict(locals())
    found = _call(boards.challenge, given)
    if as_json:
        say_json(_plain(asdict(found)))
        return
    say(f"The referee accepted breaks of {found.breaks:,} of the {found.tried:,} survivors tried.")
    if found.outside:
        say(f"Inputs outside the ball or the box count for nothing. There were {found.outside:,}.")
    if found.path:
        say(f"The best-known figure falls from {found.before:.2%} to {found.best_known:.2%}.")
        say(f"Wrote {found.path}.")
    else:
        say(f"The best-known figure stays at {found.best_known:.2%}.")


@app.command(cls=EachOptionOnce)
@taking("device batch_size")
def trial(
    track: Annotated[str, Argument(help="The track's name, such as mnist-linf.")],
    attack: Annotated[list[str] | None, Option(help="An attack. May be repeated.")] = None,
    suite: Annotated[list[str] | None, Option(help="A suite. May be repeated.")] = None,
    entry: Annotated[
        list[str] | None, Option(help="A model to attack, in a first trial. May be repeated.")
    ] = None,
    n: Annotated[int | None, Option("-n", help="How many examples, in a first trial.")] = None,
    trust_code: TrustCode = False,
    dataset: Data = None,
    board: BoardFolder = Path("leaderboard"),
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Rank attacks by their breaks and their cost, against a track's fixed set of models."""
    given = dict(locals())
    given |= {"suites": given.pop("suite"), "entries": given.pop("entry") or []}
    ranks = _call(boards.trial, given)
    if as_json:
        say_json({"attacks": [rank._asdict() for rank in ranks]})
        return
    for rank in ranks:
        say(f"{rank.by_breaks}. {rank.attack}: {rank.breaks:,} breaks, {rank.passes:,} passes")


def _call(action: Callable[..., T], given: dict[str, Any]) -> T:
    """Calls a function of `epsball.board` with a command's arguments."""
    from epsball.reporting.progress import progress_bar

    own = {key: value for key, value in given.items() if key not in ("options", "as_json")}
    with chatter_to_stderr(), progress_bar() as progress:
        return action(progress=progress, **keywords(own | given["options"]))


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: str(value) if isinstance(value, Path) else value for key, value in fields.items()}
