"""`epsball.pictures`."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import compress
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
from epsball.options import check_keywords
from epsball.reporting.report import Out, check_destination
from epsball.studies import naming
from epsball.studies.arguments import numbers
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
Breaks = list[Seen | None]


def pictures(
    source: object,
    data: object = None,
    *,
    model: object = None,
    examples: int | Iterable[int] = 6,
    budgets: Iterable[float | str] | None = None,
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
            to four times it. An empty list leaves that picture out. A break within the run's eps
            counts against its figures.
        magnify: The factor on the perturbations; by default the largest round one that fits.
        class_names: In the order of the labels, or a file with one a line. By default the data's.
        out: A folder for the plots and the tables.
        plot_format: `png`, `svg` or `pdf`.
        settings: The keywords of `evaluate`. For a finished run, `attacks` or `suite` is the
            search at the other budgets, which is otherwise `standard`.
    """
    check_keywords(settings, pictures, evaluate)
    chosen = examples if isinstance(examples, Integral) else numbers(examples)
    budgets = None if budgets is None else numbers(budgets)
    _check(chosen, budgets, magnify)
    names = (
        read_classes(Path(class_names))
        if isinstance(class_names, str | os.PathLike)
        else class_names
    )
    check_destination(out, plot_format, ["examples", "classes"], ["examples", "classes"])
    if is_run(source):
        if unused := [
            k for k, v in settings.items() if v is not None and k not in REOPENING + SEARCHING
        ]:
            raise EpsballError(f"A finished run is drawn as it is, so leave out {some(unused)}.")
        result = read_run(source)
        name = naming.model_choices(result.record, None)[0]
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
        index, names = _choose(result, labels, chosen), _class_names(run, data, names)
        x, goal = run.take(index)
        inputs, broken = result.adversarial_of(index).to(x), result.broken.cpu()[index].tolist()
        threat, smooth = result.threat, not run.subject.reading.labels
        rungs = _budgets(result, budgets, smooth or bool(settings.get("attacks")))
        with blamed_on("the model"):
            clean = see(run, x)
            known = _breaks(see(run, inputs), broken, result.distance.cpu()[index], threat.eps)
        found = [known]
        ladder = _climb(run, x, goal, rungs, found, settings) if rungs else None
        attacked = _within(threat.eps, found) if ladder else known
        if any(compress(attacked, result.certified.cpu()[index].tolist())):
            raise EpsballError(f"A break at the other budgets refutes a certificate of {name}.")
        with blamed_on("the model"):
            first = attacked[0].image[None].to(x) if attacked[0] else x[:1]
            around = surface(run, x[:1], first, goal[:1]) if smooth and threat.eps else None
    shown = index.tolist(), clean, attacked, magnify
    return Gallery(result, name, names, labels, *shown, ladder, around).save(out, plot_format)


def _check(examples: object, budgets: object, magnify: object) -> None:
    if isinstance(examples, Sequence):
        examples = len(examples)
    if max(counted("examples", examples) or 0, len(listed(budgets))) > MOST:
        raise EpsballError(f"A picture holds at most {MOST} examples and {MOST} budgets.")
    if magnify is not None and not (isinstance(magnify, Real) and 0 < float(magnify) < math.inf):
        raise EpsballError(f"magnify must be a number above 0, but it is {magnify!r}.")


def _choose(result: Result, labels: Tensor, examples: Any) -> Tensor:
    if not isinstance(examples, Integral):
        if not all(type(number) is int and 0 <= number < result.n for number in examples):
            raise EpsballError(
                f"The examples are numbered from 0 to {result.n - 1}, not {examples}."
            )
        return torch.tensor(examples, device="cpu")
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


def _breaks(seen: list[Seen], broken: list[bool], distance: Tensor, eps: float) -> Breaks:
    """What one search at `eps` found. Rounding must not take a distance past that."""
    return [
        replace(one, distance=min(eps, far)) if keep else None
        for one, keep, far in zip(seen, broken, distance.tolist(), strict=True)
    ]


def _within(eps: float, searches: list[Breaks]) -> Breaks:
    """Each example's break within `eps`, from the first of the searches that has one."""
    return [
        next((seen for seen in own if seen and seen.distance <= eps), None)
        for own in zip(*searches, strict=True)
    ]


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
    searches: list[Breaks],
    settings: dict[str, Any],
) -> Budgets:
    """Attacks the examples at each budget. Adds to `searches`, whose breaks all count."""
    record, own = run.result.record, {}
    keywords = run.keywords | {key: settings[key] for key in SEARCHING if key in settings}
    keywords["train_data"] = keywords.get("train_data") or record.data.name
    target = goal.targets if isinstance(goal, Targeted) else None
    for eps in budgets:
        found = evaluate(
            data=(x, goal.labels), norm=record.threat.norm, eps=eps, target=target, **keywords
        )
        with blamed_on("the model"):
            seen = see(run, found.adversarial)
        own[eps] = _breaks(seen, found.broken.tolist(), found.distance, eps)
    searches += own.values()
    breaks = {eps: _within(eps, [own[eps], *searches]) for eps in budgets}
    return Budgets(search_name(found.record), breaks)
