"""`epsball.compare`."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from epsball.errors import EpsballError, some
from epsball.evaluation.aiming import choose_aim
from epsball.evaluation.evaluate import evaluate
from epsball.evaluation.plan import choose_threat, listed, make_plan, resolve_attacks
from epsball.evaluation.progress import Listener, one_of
from epsball.evaluation.result import Result
from epsball.evaluation.stored import is_run, read_run
from epsball.options import check_keywords
from epsball.reporting.report import Out, check_destination
from epsball.studies import naming
from epsball.studies.arguments import check_data, rehearsed
from epsball.studies.comparison import Comparison
from epsball.studies.contender import Contender, check_alike
from epsball.studies.several import Named, check_no_others, folder_name, several, told_apart
from epsball.studies.transfer import Unavailable
from epsball.studies.transfer import transfer as measure_transfer
from epsball.threat.ball import Threat
from epsball.workers.launcher import leads

REOPENING = "trust_code", "device", "batch_size", "defenses"
"""The keywords that still apply to a finished run."""


def compare(
    models: object,
    data: object = None,
    *,
    attacks: object = None,
    suite: object = None,
    transfer: bool = True,
    transfer_steps: int = 20,
    out: Out = None,
    plot_format: str = "png",
    progress: Listener = None,
    **settings: Any,
) -> Comparison:
    """Attacks side by side on one model, or models side by side with paired tests and transfer.

    Args:
        models: One model, a list, or a dict from names to models. `MODEL@WEIGHTS` gives one its
            own weights. Or else `Result`s and run folders, which are not attacked again.
        data: As for `evaluate`.
        attacks: Each of them runs alone on every model, on all the examples.
        suite: One or several, which run alone as well. With no attack, it is `standard`.
        transfer: Whether to show each model's breaks to the others.
        transfer_steps: The gradient steps that deepen a break on its own model before that.
        out: A folder for the tables and the plots. It gets the runs too, under `runs`.
        plot_format: `png`, `svg` or `pdf`.
        progress: Called a few times a second with a `Progress`.
        settings: The other keywords of `evaluate`, for every run.
    """
    check_keywords(settings, compare, evaluate)
    check_data(data)
    if not isinstance(transfer_steps, Integral) or transfer_steps < 0:
        raise EpsballError(f"transfer_steps must be a whole number from 0, not {transfer_steps!r}.")
    if finished := _finished(models):
        _check_unused({"attacks": attacks or None, "suite": suite or None} | settings)
        contenders = _from_runs(finished, {"data": data} | _among(settings, REOPENING))
        _check_shape(len(contenders), len(finished), contenders[0].record.target)
        _check_destination(out, plot_format, len(contenders), len(finished))
    else:
        entrants = several(models, **settings)
        searches = [{"attacks": [a]} for a in listed(attacks)] + [
            {"suite": s} for s in listed(suite)
        ]
        searches = searches or [{"attacks": attacks}]
        _check_shape(len(entrants), len(entrants) * len(searches), settings.get("target"))
        threat, named = _rehearse(entrants, data, searches)
        _check_destination(out, plot_format, len(entrants), len(entrants) * len(searches))
        if out is not None:
            check_no_others(Path(out, "runs"), entrants)
        contenders = _run(entrants, data, threat, named, out, progress)
    found, notes = None, []
    if transfer and len(contenders) > 1:
        try:
            found = measure_transfer(contenders, int(transfer_steps), progress)
        except Unavailable as error:
            notes.append(f"There is no transfer matrix: {error}")
    report = Comparison(contenders, found, notes)
    return report.save(out if leads(settings.get("workers")) else None, plot_format)


def _among(keywords: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: keywords[name] for name in names if name in keywords}


def _finished(models: object) -> list[tuple[str | None, object]]:
    """The runs and any names for them; nothing if these are models."""
    things = models.values() if isinstance(models, Mapping) else listed(models)
    found = [is_run(thing) for thing in things]
    if any(found) and not all(found):
        raise EpsballError("Give models or finished runs, not some of each.")
    return naming.given_runs(models) if any(found) else []


def _check_unused(settings: Mapping[str, Any]) -> None:
    given = [key for key, value in settings.items() if value is not None and key not in REOPENING]
    if given:
        raise EpsballError(f"Finished runs are compared as they are, so leave out {some(given)}.")


def _check_shape(models: int, runs: int, target: object) -> None:
    if runs < 2:
        raise EpsballError("There is nothing to compare. Give several models, or several attacks.")
    if models > 1 and target is not None:
        raise EpsballError("A targeted run has no robust accuracy, so it compares only attacks.")


def _check_destination(out: Out, plot_format: str, models: int, runs: int) -> None:
    plots = ["models"] * (models > 1) + ["attacks"] * (runs > models)
    check_destination(out, plot_format, plots + ["pairs"] * (models > 1), plots)


def _from_runs(
    given: list[tuple[str | None, object]], reopening: dict[str, Any]
) -> list[Contender]:
    """Runs of one model become its attacks, and then a given name is the attack's."""
    titles, runs = [title for title, _ in given], [read_run(run) for _, run in given]
    places = [str(run.folder or f"run {number}") for number, run in enumerate(runs, 1)]
    check_alike([(t or place, run) for t, place, run in zip(titles, places, runs, strict=True)])
    searches = naming.searches([run.record for run in runs])
    guards = naming.defenses([run.record for run in runs])
    groups: dict[str, list[int]] = {}
    for place, run in enumerate(runs):
        groups.setdefault(naming.classifier(run.record), []).append(place)

    def attack_choices(place: int, among_others: bool) -> list[str]:
        search, seed = searches[place], runs[place].record.seed
        return [(titles[place] if among_others else None) or search, f"{search}, seed {seed}"]

    def model_choices(place: int, alone: bool) -> list[str]:
        own = naming.model_choices(runs[place].record, runs[place].folder)
        defended = [" + ".join(filter(None, [name, guards[place]])) for name in own]
        return [title] if alone and (title := titles[place]) else defended

    names = told_apart([model_choices(group[0], len(group) == 1) for group in groups.values()])
    contenders = []
    for name, group in zip(names, groups.values(), strict=True):
        attacks = told_apart([attack_choices(place, len(group) > 1) for place in group])
        own = {attack: runs[place] for attack, place in zip(attacks, group, strict=True)}
        contenders.append(Contender(name, own, reopening))
    return contenders


def _rehearse(
    entrants: list[Named], data: object, searches: list[dict[str, Any]]
) -> tuple[Threat, dict[str, dict[str, Any]]]:
    """Settles one threat and the searches' names, and finds any slip before the first attack."""
    settings, digests = entrants[0].keywords, set[str]()
    for entrant, loaded in zip(entrants, rehearsed(entrants, data), strict=True):
        setting, examples = loaded
        digests.add(examples.digest)
        if len(digests) > 1:
            raise EpsballError(
                f"{entrants[0].name} and {entrant.name} would not get the same examples. Name the "
                "data (--dataset), with one size for its images."
            )
    registry, eps = setting.registry, settings.get("eps")
    found = [resolve_attacks(search.get("attacks"), registry) for search in searches]
    every = [attack for own in found for attack in own]
    threat = choose_threat(settings.get("norm"), eps, setting.examples.dataset, attacks=every)
    goal = choose_aim(settings.get("target"), len(setting.examples), setting.seed).name
    plans = [
        make_plan(search.get("suite"), own, [], threat, goal, registry, eps is not None)
        for search, own in zip(searches, found, strict=True)
    ]
    names = naming.briefly(
        [[p.suite_record] if p.suite_record else p.attack_records for p in plans]
    )
    written = [(search.get("attacks") or [search.get("suite")])[0] for search in searches]
    choices = [
        [spec if isinstance(spec, str) else name] for spec, name in zip(written, names, strict=True)
    ]
    return threat, dict(zip(told_apart(choices), searches, strict=True))


def _run(
    entrants: list[Named],
    data: object,
    threat: Threat,
    searches: dict[str, dict[str, Any]],
    out: Out,
    progress: Listener,
) -> list[Contender]:
    contenders, total = [], len(entrants) * len(searches)
    for number, entrant in enumerate(entrants):
        keywords: dict[str, Any] = entrant.keywords | {"norm": threat.spec, "eps": threat.eps}
        runs: dict[str, Result] = {}
        for place, (name, search) in enumerate(searches.items()):
            folders = folder_name(number, entrant.name), folder_name(place, name)
            runs[name] = evaluate(
                entrant.model,
                data,
                **keywords,
                **search,
                out=None if out is None else Path(out, "runs", *folders),
                progress=one_of(progress, number * len(searches) + place, total, entrant.name),
            )
        reopening = _among(keywords, [*REOPENING, "weights"]) | {
            "model": entrant.model,
            "data": data,
        }
        contenders.append(Contender(entrant.name, runs, reopening))
    return contenders
