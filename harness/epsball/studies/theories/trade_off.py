"""The trade-off between accuracy and robustness (Tsipras et al. 2019)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from epsball.limits import Limit
from epsball.options import Count, NonNegative, Positive, fraction
from epsball.records.plots import COLUMN, MARKERS, drawing
from epsball.reporting.tables import Cell, Column, Table
from epsball.studies.theories.curves import column, label_points, whiskers
from epsball.studies.theories.lab import LISTED, Finding, Lab, Pace
from epsball.studies.theories.students import SCORES, School, Trains
from epsball.studies.theories.tsipras import Distribution
from epsball.threat.ball import Threat

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN = Limit(2**27, "values")
SEPARATION = 3
"""By default the weak features together lie this many standard deviations from the boundary."""


@dataclass(frozen=True)
class TradeOff(Trains):
    """Shows the trade-off where it is provable, and trains for more and more robustness."""

    stem = "tsipras"
    reads_weights: ClassVar[bool] = False

    p: Annotated[Positive, Field(ge=0.5, lt=1)] = 0.95
    dimension: Count = 100
    eta: Positive | None = None
    draws: Count = 2000

    sweep: bool | None = None
    """Whether to train on real data. By default, wherever there is some."""
    defenses: Annotated[tuple[str, ...], LISTED, Field(min_length=1)] = ("epsball/pgd-at:steps=3",)
    budgets: Annotated[tuple[NonNegative, ...], LISTED, Field(min_length=1)] | None = None
    """The training eps. By default 0, eps/4, eps/2 and eps; with several defenses, eps alone."""

    def run(self, lab: Lab, pace: Pace) -> list[Finding]:
        DRAWN.check(self.draws * self.dimension, "draws times dimension")
        eta = self.eta or SEPARATION / math.sqrt(self.dimension)
        proof = partial(Distribution(self.p, self.dimension, eta).study, self.draws, lab)
        asked = lab.examples or self.student or self.recipe or self.budgets
        if not (asked if self.sweep is None else self.sweep):
            return [proof(pace)]
        title = f"The trade-off on {lab.data.name or 'real data'}"
        threat, defenses = lab.threat(), list(dict.fromkeys(self.defenses))
        shares = (0, 0.25, 0.5, 1) if len(defenses) == 1 else (1,)
        budgets = sorted(set(self.budgets or (share * threat.eps for share in shares)))
        trials = list(product(defenses, (Threat(threat.norm, eps).eps for eps in budgets)))
        school = School(self, lab, threat, defenses)
        names = [f"trade-off-{number}" for number in range(1, len(trials) + 1)]
        first, *parts = pace.parts(["Tsipras", *names])
        proved = proof(first)
        rows: list[list[Cell]] = []
        for (defense, eps), name, part in zip(trials, names, parts, strict=True):
            scores = school.score(name, school.x, school.y, part, defense=defense, train_eps=eps)
            rows.append([defense.removeprefix("epsball/"), eps, *scores])
        columns = Column("defense", "Defense"), Column("train_eps", "Trained at", fraction)
        table = Table("trade_off", title, [*columns, *SCORES], rows, school.notes)
        return [Finding(table, {"trade_off": partial(_draw, table, threat)}), proved]


def _draw(table: Table, threat: Threat) -> Figure:
    records = table.records()
    defenses = list(dict.fromkeys(str(row["defense"]) for row in records))
    with drawing(COLUMN, 2.7) as figure:
        axes = figure.subplots()
        labels: list[tuple[str, float, float]] = []
        for place, defense in enumerate(defenses):
            rows = [row for row in records if row["defense"] == defense]
            clean, robust = (column(rows, f"{kind}_accuracy", 100) for kind in ("clean", "robust"))
            errors = whiskers(rows, "robust_accuracy"), whiskers(rows, "clean_accuracy")
            marker = MARKERS[place % len(MARKERS)]
            axes.errorbar(clean, robust, *errors, marker=marker, elinewidth=0.6, label=defense)
            labels += zip(map(fraction, column(rows, "train_eps")), clean, robust, strict=True)
        axes.set(xlabel="Clean accuracy (%)", ylabel=f"Robust accuracy at {threat} (%)")
        axes.set_title(f"{table.title}, by training eps", wrap=True)
        axes.margins(0.1)
        axes.grid()
        axes.legend()
        label_points(axes, labels)
    return figure
