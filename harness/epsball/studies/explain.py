"""`epsball.explain`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from epsball import options, seeds
from epsball.errors import EpsballError, unknown
from epsball.evaluation.evaluate import AttackSpec
from epsball.evaluation.plan import listed
from epsball.evaluation.progress import Progress
from epsball.evaluation.setting import opened
from epsball.loading.examples import load_examples, named_dataset
from epsball.loading.methods import resolve
from epsball.loading.models import load_model
from epsball.loading.specs import split_model
from epsball.methods import Model, Suite
from epsball.registry import Registry
from epsball.reporting.report import Out, Report, check_destination
from epsball.reporting.tables import Table
from epsball.studies.theories.features import Features
from epsball.studies.theories.lab import Finding, Inapplicable, Lab, Pace, Theory
from epsball.studies.theories.linear import Linear
from epsball.studies.theories.tilting import Tilting
from epsball.studies.theories.trade_off import TradeOff
from epsball.target.borrow import choose_device, exact_arithmetic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THEORIES = {"linear": Linear, "tilting": Tilting, "features": Features, "trade-off": TradeOff}
QUICK = ("linear", "tilting", "trade-off:sweep=false")
USUAL_EXAMPLES = 1000


@dataclass(frozen=True, repr=False)
class Explanation(Report):
    """What `explain` found. `explanation["tilting"]` is the table of that name, as a frame."""

    findings: list[Finding]
    settings: dict[str, object]
    """The seed, and each theory that ran with all of its options."""

    def tables(self) -> list[Table]:
        return [finding.table for finding in self.findings]

    def figures(self) -> dict[str, Figure]:
        return {name: draw() for found in self.findings for name, draw in found.plots.items()}

    def summary(self) -> dict[str, object]:
        return self.settings | super().summary()

    def __getitem__(self, name: str) -> Any:
        tables = {table.name: table for table in self.tables()}
        if name not in tables:
            raise unknown("table", str(name), tables)
        return tables[name].frame()


def explain(
    model: object = None,
    data: object = None,
    *,
    theory: Sequence[str] | str | None = None,
    norm: str | None = None,
    eps: float | str | None = None,
    suite: str | Suite | None = None,
    attacks: Sequence[AttackSpec] | AttackSpec | None = None,
    n: int | None = None,
    train_data: object = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    out: Out = None,
    plot_format: str = "png",
    progress: Callable[[Progress], None] | None = None,
    **loading: Any,
) -> Explanation:
    """Runs experiments on why adversarial examples exist. Returns their tables and plots.

    Args:
        model: As for `evaluate`. Only `features` needs one.
        data: The test data, as for `evaluate`. An experiment with none uses a toy of its own.
        theory: One or several of `linear`, `tilting`, `features` and `trade-off`, each with any
            options. By default the experiments that train no network.
        norm: `Linf` or `L2`.
        eps: The budget in pixel units. By default the data set's.
        suite: What measures each robust accuracy, as in `evaluate`.
        attacks: In place of a suite.
        n: Use the first `n` test examples. By default 1,000 of a named data set and all of any
            other, of which `linear` takes 100.
        train_data: What to train on. By default the data set's training split, or else the
            examples beyond `n`.
        seed: Fixes every draw.
        device: A GPU by default, where there is one.
        batch_size: The most images in one call of a model, outside training.
        out: A folder for the tables and the plots.
        plot_format: `png`, `svg` or `pdf`.
        progress: Called now and then with a `Progress`.
        loading: `weights`, `mean`, `std` and the rest with which `evaluate` loads a model.
    """
    options.check_keywords(loading, explain, opened)
    theories, registry, chosen = _chosen(listed(theory) or QUICK), Registry(), choose_device(device)
    stems = [one.stem for one in theories.values()]
    folder = check_destination(out, plot_format, stems, stems)
    if model is None and (given := [key for key, value in loading.items() if value]):
        raise EpsballError(f"Name the model that {given[0]} belongs to.")
    named = data is None or named_dataset(data, registry) is not None
    count = USUAL_EXAMPLES if n is None and named else n
    with ExitStack() as stack:
        stack.enter_context(exact_arithmetic(chosen))
        stack.enter_context(seeds.forked(chosen, seed, "explain"))
        if model is None:
            setting, examples = None, None if data is None else load_examples(data, count, registry)
        else:
            weighted = loading.get("weights") or split_model(model)[1]
            if not (weighted or any(t.reads_weights for t in theories.values())):
                model = _built_if_bare(model, registry)
            run: dict[str, Any] = {"seed": seed, "device": chosen, "batch_size": batch_size}
            setting = stack.enter_context(opened(model, data, n=count, **run, **loading))
            examples = setting.examples
        about = (
            n,
            norm,
            eps,
            train_data,
            suite,
            attacks,
            batch_size,
            None if out is None else folder,
        )
        lab = Lab(registry, chosen, seed, setting, examples, *about)
        explanation = _run(theories, lab, Pace(progress), optional=not theory)
    return explanation.save(out, plot_format)


def _run(theories: dict[str, Theory], lab: Lab, pace: Pace, optional: bool) -> Explanation:
    """An `optional` theory that does not suit the model or the data is passed over, with a note."""
    findings, ran, skipped = [], {}, []
    for (name, theory), part in zip(theories.items(), pace.parts([*theories]), strict=True):
        try:
            findings += theory.run(lab, part)
            ran[name] = options.values(theory)
        except EpsballError as error:
            if not (optional and isinstance(error, Inapplicable)):
                raise type(error)(f"'{name}': {error}") from error
            skipped.append(f"'{name}' was left out. {error}")
    *earlier, last = findings
    last = replace(last, table=replace(last.table, notes=[*last.table.notes, *skipped]))
    return Explanation([*earlier, last], {"seed": int(lab.seed), "theories": ran})


def _chosen(specs: Sequence[object]) -> dict[str, Theory]:
    theories: dict[str, Theory] = {}
    for spec in specs:
        name, given = options.split(str(spec))
        if name.lower() not in THEORIES:
            raise unknown("theory", name, THEORIES)
        if (name := name.lower()) in theories:
            raise EpsballError(f"The theory '{name}' is named twice.")
        theory = options.build(name, THEORIES[name], given)
        assert isinstance(theory, Theory)
        theories[name] = theory
    return theories


def _built_if_bare(model: object, registry: Registry) -> object:
    """A registered architecture as a module, since `opened` refuses one that has no weights."""
    if isinstance(model, str) and registry.matches("models", model.partition(":")[0].strip()):
        offered = resolve("models", model, registry)[1]
        if isinstance(offered, Model) and not offered.trained:
            return load_model(model, registry, untrained=True).module
    return model
