"""`epsball.pictures`."""

import math
import os
from collections import Counter
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from epsball.errors import EpsballError, some
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.plan import listed
from epsball.evaluation.result import Result
from epsball.evaluation.setting import counted
from epsball.evaluation.shard import blamed_on
from epsball.evaluation.stored import Reopened, is_run, read_run, reopened
from epsball.goals import Goal, Targeted
from epsball.loading.files import listed_classes
from epsball.loading.folders import read_classes
from epsball.reporting.report import Out, check_destination
from epsball.studies.gallery import Budgets, Gallery, search_name
from epsball.studies.looking import Seen, see, surface
from epsball.studies.several import several
from epsball.threat.ball import Threat
from epsball.threat.norms import LINF
from epsball.threat.props import Prop

MOST = 16
"""Examples, and budgets, in one grid."""
FACTORS = 0.25, 0.5, 1, 2, 4
"""The budgets by default, as multiples of the run's."""
REOPENING = "weights", "trust_code", "defenses", "device", "batch_size"
SEARCHING = "attacks", "suite", "train_data", "progress"


def pictures(
    source: object,
    data: object = None,
    *,
    model: object = None,
    examples: int | Sequence[int] = 6,
    budgets: Sequence[float | str] | None = None,
    magnify: float | None = None,
    class_names: Sequence[str] | str | os.PathLike[str] | None = None,
    out: Out = None,
    plot_format: str = "png",
    **settings: Any,
) -> Gallery:
    """Draws breaks, the same examples at several eps, results by class and a loss surface.

    Args:
        source: A model, which is evaluated first, or a `Result`, or a run folder.
        data: As for `evaluate`. A `Result` of your own data needs it again, unless it was stored.
        model: The model of a finished run, if its record cannot load it.
        examples: How many to show, with breaks of different classes first; or their numbers.
            The loss surface is around the first.
        budgets: The eps at which they are attacked again; by default from a quarter of the run's
            to four times it. An empty list leaves that picture out.
        magnify: The factor on the perturbations; by default the largest round one that fits.
        class_names: In the order of the labels, or a file with one a line. By default the data's.
        out: A folder for the plots and the tables.
        plot_format: `png`, `svg` or `pdf`.
        settings: The keywords of `evaluate`. For a finished run, `attacks` or `suite` is the
            search at the other budgets, which is otherwise `standard`.
    """
    _check(examples, budgets, magnify)
    names = (
        read_classes(Path(class_names))
        if isinstance(class_names, str | os.PathLike)
        else class_names
    )
    check_destination(out, plot_format)
    if is_run(source):
        if unused := [
            k for k, v in settings.items() if v is not None and k not in REOPENING + SEARCHING
        ]:
            raise EpsballError(f"A finished run is drawn as it is, so leave out {some(unused)}.")
        result = read_run(source)
        name = result.record.model.name
    elif model is not None:
        raise EpsballError("model= (--model) is for a finished run, and this is a model already.")
    else:
        named = several([source], **settings)[0]
        name, model, settings = named.name, named.model, named.keywords
        result = evaluate(model, data, **settings)
    if len(result.record.data.shape) not in (2, 3):
        raise EpsballError(f"Inputs of shape {tuple(result.record.data.shape)} are not pictures.")
    again = {key: settings[key] for key in REOPENING if key in settings}
    with reopened(result, model, data, **again) as run:
        shards = run.setting.examples.shards(result.record.shard_size)
        labels = (
            torch.cat([y.cpu() for _, y in shards])
            if result.labels is None
            else result.labels.cpu()
        )
        index, names = _choose(result, labels, examples), _class_names(run, data, names)
        x, goal = run.take(index)
        inputs, broken = result.adversarial_of(index).to(x), result.broken.cpu()[index].tolist()
        threat, smooth = result.threat, not run.subject.reading.labels
        with blamed_on("the model"):
            clean, attacked = see(run, x), _only(see(run, inputs), broken)
            first = inputs[:1] if broken[0] else x[:1]
            around = surface(run, x[:1], first, goal[:1]) if smooth and threat.eps else None
        rungs = _budgets(result, budgets, smooth or bool(settings.get("attacks")))
        known = list(zip(result.distance.cpu()[index].tolist(), attacked, strict=True))
        ladder = _climb(run, x, goal, rungs, known, settings) if rungs else None
    shown = index.tolist(), clean, attacked, magnify
    return Gallery(result, name, names, labels, *shown, ladder, around).save(out, plot_format)


def _check(examples: object, budgets: object, magnify: object) -> None:
    if isinstance(examples, Sequence | Tensor):
        examples = len(examples)
    if max(counted("examples", examples) or 0, len(listed(budgets))) > MOST:
        raise EpsballError(f"A picture holds at most {MOST} examples and {MOST} budgets.")
    if magnify is not None and not (isinstance(magnify, Real) and 0 < float(magnify) < math.inf):
        raise EpsballError(f"magnify must be a number above 0, but it is {magnify!r}.")


def _choose(result: Result, labels: Tensor, examples: Any) -> Tensor:
    if not isinstance(examples, Integral):
        numbers = examples.tolist() if isinstance(examples, Tensor) else list(examples)
        if not all(
            isinstance(number, Integral) and 0 <= int(number) < result.n for number in numbers
        ):
            raise EpsballError(
                f"The examples are numbered from 0 to {result.n - 1}, not {numbers}."
            )
        return torch.tensor(numbers, device="cpu")
    ranks, met = [], Counter[tuple[str, int]]()
    for number, kind in enumerate(zip(result.record.verdicts, labels.tolist(), strict=True)):
        ranks.append(("bcom".index(kind[0]), met[kind], number))
        met[kind] += 1
    return torch.tensor([rank[2] for rank in sorted(ranks)[: int(examples)]], device="cpu")


def _class_names(run: Reopened, data: object, given: Sequence[str] | None) -> list[str]:
    examples, classes = run.setting.examples, run.result.record.model.classes
    if given is not None and len(given) != classes:
        raise EpsballError(
            f"There are {len(given)} class names, but the model has {classes} classes."
        )
    from_files = examples.dataset is None and isinstance(data, str | os.PathLike)
    offers = [
        given,
        examples.dataset.class_names() if examples.dataset else None,
        listed_classes(str(data)) if from_files else None,
        examples.sorted_names,
        getattr(data, "classes", None),
    ]
    fitting = (names for names in offers if isinstance(names, Collection) and len(names) == classes)
    return list(map(str, next(fitting, range(classes))))


def _only(seen: list[Seen], wanted: list[bool]) -> list[Seen | None]:
    return [one if keep else None for one, keep in zip(seen, wanted, strict=True)]


def _budgets(result: Result, given: Sequence[float | str] | None, searchable: bool) -> list[float]:
    threat = result.threat
    if isinstance(threat, Prop) or result.record.model.vote:
        if given:
            raise EpsballError("Other budgets need a norm ball, and a model that is not a vote.")
        return []
    if given is None:
        given = [factor * threat.eps for factor in FACTORS] if searchable else []
        given = [round(eps) for eps in given] if not threat.norm.order else given
        given = [eps for eps in given if threat.norm != LINF or float(eps) <= 1]
    return sorted({Threat(threat.norm, eps).eps for eps in listed(given)} - {0})  # type: ignore[arg-type]


def _climb(
    run: Reopened,
    x: Tensor,
    goal: Goal,
    budgets: list[float],
    known: list[tuple[float, Seen | None]],
    settings: dict[str, Any],
) -> Budgets:
    """Attacks the examples at each budget. Where that finds no break, a known one stands."""
    record, breaks = run.result.record, {}
    keywords = run.keywords | {key: settings[key] for key in SEARCHING if key in settings}
    keywords["train_data"] = keywords.get("train_data") or record.data.name
    target = goal.targets if isinstance(goal, Targeted) else None
    for eps in budgets:
        found = evaluate(
            data=(x, goal.labels), norm=record.threat.norm, eps=eps, target=target, **keywords
        )
        with blamed_on("the model"):
            fresh = _only(see(run, found.adversarial), found.broken.tolist())
        pairs = zip(fresh, known, strict=True)
        breaks[eps] = [new or (old if distance <= eps else None) for new, (distance, old) in pairs]
        known = [(eps, new) if new else old for new, old in zip(breaks[eps], known, strict=True)]
    return Budgets(search_name(found.record), breaks)
