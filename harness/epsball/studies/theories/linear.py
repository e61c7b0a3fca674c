"""The linear hypothesis (Goodfellow et al. 2015): many small changes add up."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from epsball import seeds
from epsball.ascent import Objective, Slope, Steepest, ascend
from epsball.evaluation.referee import FRESH_DRAWS
from epsball.evaluation.search import DEFAULT_DRAWS
from epsball.evaluation.setting import opened
from epsball.goals import Untargeted
from epsball.options import Count, Positive, fraction
from epsball.records.plots import COLUMN, drawing
from epsball.reporting.tables import SHORT, WHOLE, Column, Table
from epsball.studies.theories.curves import column, lines
from epsball.studies.theories.lab import LISTED, Finding, Inapplicable, Lab, Pace, Theory, strides
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.threat.ball import Threat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

USUAL_EXAMPLES = 100
TOY_SIDE, TOY_WEIGHT, TOY_EPS = 64, 0.05, 0.1
RISES = {
    "predicted": "Predicted",
    "predicted_in_box": "In the box",
    "one_step": "One step",
    "many_steps": "Many steps",
    "noise": "Noise",
}
MEASURES = [*(Column(*pair, SHORT) for pair in RISES.items()), Column("cosine", "Cosine", SHORT)]
DRAWN = {key: label for key, label in RISES.items() if key != "predicted_in_box"}
LEGEND = (
    "The loss is the log-odds of a wrong class. Predicted is eps times the gradient's dual norm, "
    "and in the box is the same prediction once the step is cut to [0, 1]. Noise is the root mean "
    "square change from a random step, and the cosine compares the gradients at its two ends."
)
RANDOM = (
    f"The model is random. A gradient is the mean of {DEFAULT_DRAWS} draws and a loss of "
    f"{FRESH_DRAWS} others, and many steps is their last iterate."
)


@dataclass(frozen=True)
class Linear(Theory):
    """Compares the rise in loss that the gradient predicts with the rise that steps achieve."""

    stem = "linear"

    steps: Count = 10
    budgets: Annotated[tuple[Positive, ...], LISTED, Field(min_length=1)] | None = None
    """By default eps and four halvings of it."""
    dimensions: Annotated[tuple[Count, ...], LISTED, Field(min_length=1)] | None = None
    """How many input values may change. By default all, and four quarterings of that."""

    def run(self, lab: Lab, pace: Pace) -> list[Finding]:
        if lab.setting:
            return self._study(lab, lab.threat(), lab.model.loaded.origin["name"], pace)
        threat = (
            lab if lab.examples or lab.eps is not None else replace(lab, eps=TOY_EPS)
        ).threat()
        with opened(*_toy(), seed=lab.seed, device=lab.device) as setting:
            toy = replace(lab, setting=setting, examples=setting.examples, n=None)
            return self._study(toy, threat, f"a linear model with weights ±{TOY_WEIGHT}", pace)

    def _study(self, lab: Lab, threat: Threat, name: str, pace: Pace) -> list[Finding]:
        examples = replace(lab.data, n=lab.n or min(USUAL_EXAMPLES, len(lab.data)))
        subject, sample = lab.subject, examples.take(0, 2)[0].to(lab.device)
        model, whole = Target(subject, Engines(subject, sample)).tuned(), sample[0].numel()
        budgets = sorted(set(self.budgets or (threat.eps / 2**k for k in range(5))))
        threats = [Threat(threat.norm, eps) for eps in budgets]
        sizes = sorted(set(self.dimensions or (math.ceil(whole / 4**k) for k in range(5))))
        if sizes[-1] > whole:
            raise Inapplicable(f"An image has {whole:,} values, so {sizes[-1]:,} cannot change.")

        @cache
        def measure(within: Threat, size: int) -> list[float]:
            parts = []
            for number, (x, y) in enumerate(examples.shards(lab.model.shard_size)):
                generator = seeds.generator(lab.device, lab.seed, "linear", number)
                batch = x.to(lab.device), y.to(lab.device)
                parts.append(_rises(model, *batch, within, size, self.steps, generator))
            *rises, squares, cosine = torch.cat(parts).double().mean(0).tolist()
            if not math.isfinite(sum(rises) + squares):
                raise Inapplicable("The model's outputs are not all finite.")
            return [*rises, math.sqrt(squares), cosine]

        trials, found = [*((t, whole) for t in threats), *((threat, size) for size in sizes)], []
        for done, trial in enumerate(trials):
            pace(done / len(trials))
            found.append(measure(*trial))
        if not found[0][0]:
            raise Inapplicable("The model's input gradient is zero, so it predicts nothing.")
        model.settle()
        notes = [LEGEND, *subject.findings.flags.values()]
        if subject.random:
            notes.append(RANDOM)
        by_budget = Table(
            "linear",
            f"Linear hypothesis: mean rise in loss, {name}, {threat.norm}, n = {len(examples):,}",
            [Column("eps", "eps", fraction), *MEASURES],
            [[eps, *row] for eps, row in zip(budgets, found, strict=False)],
            notes,
        )
        by_size = Table(
            "linear_dimension",
            f"Linear hypothesis: growth with dimension at {threat}",
            [Column("dimension", "Values", WHOLE), *MEASURES],
            [[size, *row] for size, row in zip(sizes, found[len(budgets) :], strict=True)],
        )
        by_size = replace(by_size, notes=[_growth(by_size, threat)])
        plot = partial(_draw, by_budget, by_size, threat, name)
        return [Finding(by_budget, {"linear": plot}), Finding(by_size)]


@dataclass(frozen=True)
class _Masked:
    """An objective that sees only some of each image's values, so that only those move."""

    objective: Objective
    mask: Tensor

    def slope(self, point: Tensor, rows: Tensor, /) -> Slope:
        slope = self.objective.slope(point, rows)
        return slope._replace(gradient=slope.gradient * self.mask[rows])


@dataclass
class _Highest:
    """Keeps each example's highest loss."""

    goal: Untargeted
    loss: Tensor

    def see(self, point: Tensor, logits: Tensor, /) -> None:
        self.loss = torch.maximum(self.loss, self.goal.loss(logits))


def _rises(
    model: Target,
    x: Tensor,
    y: Tensor,
    threat: Threat,
    size: int,
    steps: int,
    generator: torch.Generator,
) -> Tensor:
    """A row of `MEASURES` for each example, with the noise squared. `size` values may change."""
    goal, region, rows = Untargeted(y), threat.around(x), torch.arange(len(x), device=x.device)
    order = torch.empty_like(x).flatten(1).uniform_(generator=generator).argsort(1)
    mask = (order < size).view_as(x)
    draws = DEFAULT_DRAWS if model.random else 1
    objective = _Masked(model.objective(lambda logits, rows: goal[rows].loss(logits), draws), mask)

    def loss(point: Tensor) -> Tensor:
        # Every point gets the same draws, so that their luck cancels in a rise.
        with model.same_draws():
            count = FRESH_DRAWS if model.random else 1
            return torch.stack([goal.loss(model(point)) for _ in range(count)]).mean(0)

    here = objective.slope(x, rows)
    start = loss(x) if model.random else here.loss
    stepped = ascend(objective, region, x, Steepest(threat.eps), 1)[0]
    highest = _Highest(goal, start)
    last = ascend(objective, region, x, strides(threat, steps), steps, highest)[0]
    # The highest of a random model's losses would be its luckiest draw.
    reached = loss(last) if model.random else torch.maximum(highest.loss, loss(last))
    direction = threat.norm.steepest(torch.empty_like(x).normal_(generator=generator) * mask)
    there = objective.slope(noisy := region.project_(x + threat.eps * direction), rows)
    before, after = (slope.gradient.flatten(1).double() for slope in (here, there))
    measures = (
        threat.eps * threat.norm.dual(here.gradient),
        (here.gradient * (stepped - x)).flatten(1).sum(1),
        loss(stepped) - start,
        reached - start,
        ((loss(noisy) if model.random else there.loss) - start).square(),
        torch.cosine_similarity(before, after, eps=1e-100),
    )
    return torch.stack([measure.double() for measure in measures], 1)


def _toy() -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    """One logit with weights of equal size, and grey images."""
    layer = nn.Linear(TOY_SIDE**2, 1, bias=False, device="cpu")
    signs = torch.tensor([1.0, -1.0], device="cpu").repeat(TOY_SIDE**2 // 2)
    layer.load_state_dict({"weight": TOY_WEIGHT * signs[None]})
    x = torch.full((USUAL_EXAMPLES, 1, TOY_SIDE, TOY_SIDE), 0.5, device="cpu")
    return nn.Sequential(nn.Flatten(), layer), (x, torch.arange(len(x), device="cpu") % 2)


def _growth(table: Table, threat: Threat) -> str:
    """The slopes of the log-log plot, beside a linear model's."""
    rows, power = table.records(), 1 / threat.norm.dual_order
    fitted = [
        f"{label.lower()} {np.polyfit(np.log(column(rows, 'dimension')), np.log(rises), 1)[0]:z.2f}"
        for key, label in DRAWN.items()
        if len(rises := column(rows, key)) > 1 and rises.min() > 0
    ]
    return (
        "Only that many values, drawn at random, may change. On a linear model the rise grows as "
        f"their number to the power {power:g}, and noise to the power {power - 0.5:g}."
        + (f" The powers here: {', '.join(fitted)}." if fitted else "")
    )


def _draw(by_budget: Table, by_size: Table, threat: Threat, name: str) -> Figure:
    with drawing(2 * COLUMN, 2.7) as figure:
        left, right = figure.subplots(1, 2)
        figure.suptitle(f"The linear hypothesis on {name}")
        panels = (left, by_budget, "eps", fraction), (right, by_size, "dimension", WHOLE)
        for axes, table, key, write in panels:
            lines(axes, table.records(), key, DRAWN)
            axes.set(xscale="log", yscale="log")
            ticks = column(table.records(), key)[:: 1 + len(table.rows) // 7].tolist()
            axes.set_xticks(ticks, map(write, ticks))
            axes.set_xticks([], minor=True)
            axes.set(ylabel="Rise in log-odds of a wrong class")
        left.set(xlabel=f"{threat.norm} eps")
        right.set(xlabel=f"Input values that may change, at {threat}")
        right.legend()
    return figure
