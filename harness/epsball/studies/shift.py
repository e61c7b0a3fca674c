"""`epsball.shift`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from epsball import seeds
from epsball.errors import EpsballError, unknown
from epsball.evaluation.defenses import Defenses
from epsball.evaluation.plan import choose_threat
from epsball.evaluation.progress import Progress
from epsball.evaluation.setting import counted
from epsball.records.corruptions import Marks
from epsball.registry import Registry
from epsball.reporting.report import Out, check_destination
from epsball.studies.corruption_scoring import convened
from epsball.studies.several import Named, folder_name
from epsball.studies.shift_domains import (
    Domain,
    Loader,
    capacity,
    check_together,
    mixture,
    unlearnt,
)
from epsball.studies.shift_report import ShiftReport
from epsball.training import train as training
from epsball.training.reading import RecipeSource, read_recipe
from epsball.training.run import TrainingProgress

ALONE = {"first": 1, "each": None, "none": 0}
"""How many of the training domains also get a model of their own."""


def shift(
    recipe: RecipeSource,
    train: object,
    test: object,
    *,
    alone: str = "first",
    model: object = None,
    data: object = None,
    test_data: object = None,
    n: int | None = None,
    overrides: Mapping[str, object] | None = None,
    device: str | torch.device | None = None,
    out: Out = None,
    plot_format: str = "png",
    progress: Callable[[Progress], None] | None = None,
) -> ShiftReport:
    """Trains on several domains, and measures accuracy on others.

    A domain is data, as `train` takes it; `clean`, for the recipe's data; or a corruption of that,
    such as `fog`, or `fog@3` for one severity. Every model trains on equally many examples.

    Args:
        recipe: A TOML file, or a mapping with the same keys. Its `n` is the size of each mixture.
        train: A list of domains, or a dict from names to domains. Their training splits are used.
        test: The same, for their test splits. At least one must be unseen in training.
        alone: Which training domains also get a model of their own: `first`, `each` or `none`.
        model: In place of the recipe's.
        data: In place of the recipe's.
        test_data: The test images for `clean` and the corruptions, if the data has no test split.
        n: Test on the first `n` examples of each domain, at most.
        overrides: Recipe keys to change, as for `train`.
        device: A GPU by default, where there is one.
        out: A folder for the table, the plot and each training run. Unfinished runs resume.
        plot_format: `png`, `svg` or `pdf`.
        progress: Called now and then with a `Progress`.
    """
    if alone not in ALONE:
        raise unknown("value of alone,", str(alone), ALONE)
    n, changes, registry = counted("n", n), dict(overrides or {}), Registry()
    checked = read_recipe(recipe, changes)
    data = checked.dataset if data is None else data
    learnt = Loader("train", data, data, registry).domains(train)
    tested = Loader("test", data if test_data is None else test_data, data, registry).domains(test)
    check_together(learnt, tested)
    tested = [domain.first(n) for domain in tested]
    fresh = unlearnt(learnt, tested)
    if all(any(map(domain.overlaps, learnt)) for domain in tested):
        raise EpsballError("Every test domain is a training domain too. Add one that is unseen.")
    mixtures = {f"all {len(learnt)} domains" if learnt[1:] else learnt[0].name: learnt}
    mixtures |= {domain.name: [domain] for domain in learnt[: ALONE[alone]]}
    size = min(map(capacity, mixtures.values()))
    if checked.n and checked.n > size:
        raise EpsballError(f"The recipe's n is {checked.n}, but the domains give only {size}.")
    size = checked.n or size
    threat = choose_threat(checked.norm, checked.eps, learnt[0].examples.dataset)
    changes |= {"n": None, "norm": str(threat.norm), "eps": threat.eps}
    folder, runs = check_destination(out, plot_format, ["shift", "worst"], ["shift"]), {}
    for place, (name, domains) in enumerate(mixtures.items()):
        runs[name] = training.train(
            recipe,
            model,
            mixture(domains, size, checked.seed),
            out=None if out is None else folder / folder_name(place, name),
            overrides=changes,
            device=device,
            progress=progress and partial(_tell, progress, place, len(mixtures), name),
        )
    settings = {"device": device, "seed": checked.seed}
    models = [Named(name, run.model, settings) for name, run in runs.items()]
    masks = list(zip(tested, fresh, strict=True))
    correct = {domain.name: _scored(models, domain, checked.seed)[:, own] for domain, own in masks}
    repeats = {domain.name: int((~own).sum()) for domain, own in masks if not own.all()}
    seen = [[d.name for d in tested if any(map(d.overlaps, own))] for own in mixtures.values()]
    corrupted = any(domain.corruption for domain in (*learnt, *tested))
    names = [domain.name for domain in learnt]
    report = ShiftReport(runs, correct, names, seen, size - checked.validation, corrupted, repeats)
    return report.save(out, plot_format)


def _tell(
    progress: Callable[[Progress], None], place: int, runs: int, name: str, run: TrainingProgress
) -> None:
    progress(Progress((place + run.done / run.total) / runs, None, f"training on {name}"))


def _scored(models: Sequence[Named], domain: Domain, seed: int) -> Marks:
    examples, shards = domain.examples, domain.shards(seeds.derive(seed, "test"))
    sized = [replace(model, keywords=model.keywords | {"n": len(examples)}) for model in models]
    with convened(sized, examples.source, Defenses([])) as panel:
        examples.check_classes(panel.subjects[0].classes)
        return np.hstack([panel.marks(x, y, number) for number, (x, y) in enumerate(shards)])
