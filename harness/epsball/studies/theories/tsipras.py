"""The distribution of Tsipras et al. (2019), on which no classifier is both accurate and robust."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import ndtr
from torch import nn

from epsball import seeds
from epsball.intervals import interval
from epsball.loading.examples import Examples
from epsball.records.plots import COLUMN, drawing
from epsball.reporting.tables import PERCENT, Cell, Column, Table
from epsball.studies.theories.curves import column
from epsball.studies.theories.lab import Finding, Lab, Pace
from epsball.threat.ball import Threat
from epsball.threat.norms import LINF

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RELIANCES = (0.0, 0.75, 0.85, 0.9, 0.95, 1.0)
TAIL = 7
"""The standard deviations that fit into the box [0, 1], so that it changes nothing."""
COLUMNS = (
    Column("reliance", "Weight on x0", "{:g}".format),
    Column("clean_accuracy", "Clean", PERCENT),
    Column("clean_closed_form", "Closed form", PERCENT),
    Column("robust_accuracy", "Robust", PERCENT),
    Column("robust_closed_form", "Closed form", PERCENT),
    Column("robust_bound", "Bound", PERCENT),
)


@dataclass(frozen=True)
class Distribution:
    """The label y is -1 or 1. x0 is y with chance `p`, and `weak` features are N(eta y, 1).

    A classifier gives x0 the weight `reliance`, and the rest to the sum of the others over its
    standard deviation. The attacker moves each feature by 2 eta.
    """

    p: float
    weak: int
    eta: float

    def study(self, n: int, lab: Lab, pace: Pace) -> Finding:
        threat = Threat(LINF, 2 * self.eta * self._unit)
        searcher, examples = lab.searcher(threat), self._sample(n, lab.seed)
        rows: list[list[Cell]] = []
        parts = pace.parts([f"weight {reliance:g} on x0" for reliance in RELIANCES])
        for reliance, part in zip(RELIANCES, parts, strict=True):
            result = lab.measure(self._classifier(reliance), examples, threat, part)
            clean, robust = self.accuracy(reliance, 0), self.accuracy(reliance, 2 * self.eta)
            measured = result.clean_accuracy, clean, result.robust_accuracy, robust
            rows.append([reliance, *measured, self.bound(clean)])
        note = (
            f"x0 agrees with the label with chance {self.p:g}, and {self.weak:,} weak features are "
            f"N({self.eta:.3g} y, 1). Each may move by {2 * self.eta:.3g}. Measured on {n:,} draws "
            f"under {searcher}. No classifier of that closed-form clean accuracy passes the bound."
        )
        table = Table("tsipras", "The trade-off on Tsipras's distribution", COLUMNS, rows, [note])
        return Finding(table, {"tsipras": partial(self._draw, table, n)})

    def accuracy(self, reliance: float, eps: float) -> float:
        """Exactly, when each feature may move by `eps`."""
        lead = (1 - reliance) * (self.eta - eps) * math.sqrt(self.weak) - reliance * eps
        margins = np.array([lead + reliance, lead - reliance])
        right = ndtr(margins / (1 - reliance)) if reliance < 1 else margins > 0
        return float(right @ np.array([self.p, 1 - self.p]))

    def bound(self, accuracy: float) -> float:
        return min(1.0, (1 - accuracy) * self.p / (1 - self.p))

    @property
    def _unit(self) -> float:
        """A feature's 1, in pixel units."""
        return 0.5 / (TAIL + 3 * self.eta)

    def _sample(self, n: int, seed: int) -> Examples:
        generator = seeds.portable(seed, "tsipras")
        labels = torch.arange(n, device="cpu") % 2
        features = torch.randn(n, 1 + self.weak, generator=generator, device="cpu") + self.eta
        features[:, 0] = 2.0 * (torch.rand(n, generator=generator, device="cpu") < self.p) - 1
        x = 0.5 + self._unit * features * (2 * labels[:, None] - 1)
        return Examples((x.clamp(0, 1), labels), n)

    def _classifier(self, reliance: float) -> nn.Module:
        weight = torch.full((1 + self.weak,), (1 - reliance) / math.sqrt(self.weak), device="cpu")
        weight[0] = reliance
        weights = torch.stack([-weight, weight]) / self._unit
        layer = nn.Linear(1 + self.weak, 2, device="cpu")
        layer.load_state_dict({"weight": weights, "bias": -0.5 * weights.sum(1)})
        return layer

    def _draw(self, table: Table, n: int) -> Figure:
        rows, reliances = table.records(), np.linspace(0, 1, 1001)
        clean, robust = (
            np.array([self.accuracy(r, eps) for r in reliances]) for eps in (0, 2 * self.eta)
        )
        edge = np.linspace(self.p, 1, 2)
        with drawing(COLUMN, 2.7) as figure:
            axes = figure.subplots()
            axes.plot(100 * clean, 100 * robust, label="Closed form")
            measured = [column(rows, f"{kind}_accuracy") for kind in ("clean", "robust")]
            errors = [100 * abs(np.array([interval(a, n) for a in m]).T - m) for m in measured]
            points = 100 * measured[0], 100 * measured[1], errors[1], errors[0]
            axes.errorbar(*points, "o", markersize=4, elinewidth=0.6, label="Measured")
            bounds = [100 * self.bound(accuracy) for accuracy in edge]
            axes.plot(100 * edge, bounds, "k--", linewidth=1, label="Bound")
            axes.set(xlabel="Clean accuracy (%)", ylabel="Robust accuracy (%)", title=table.title)
            axes.grid()
            axes.legend(loc="upper right")
        return figure
