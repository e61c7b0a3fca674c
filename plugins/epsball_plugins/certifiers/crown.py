"""CROWN."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field
from torch import Tensor

from epsball import Task
from epsball_plugins.certifiers.backward import UNITS, LinearBounds
from epsball_plugins.certifiers.ball import Ball
from epsball_plugins.certifiers.graph.nodes import Graph
from epsball_plugins.certifiers.ibp import MarginCertifier
from epsball_plugins.certifiers.intervals import Intervals


@dataclass(frozen=True)
class Crown(MarginCertifier):
    """Linear bounds (Zhang et al. 2018), or the interval bounds wherever those are tighter.

    Once an example has had `units` hidden units tightened, its later layers keep their intervals.
    """

    units: Annotated[int, Field(ge=0, le=10**12)] = UNITS

    def margins(self, task: Task, graph: Graph, ball: Ball) -> Tensor:
        margins, _, bounds = tightened(graph, ball, task.y, graph.clearance, self.units)
        if bounds is not None and (bounds.units_left < 0).any():
            task.search.note(
                "partly-tightened",
                f"crown stopped tightening at {self.units:,} units an example; more is tighter",
            )
        return margins


class Tightened(NamedTuple):
    margins: Tensor
    rows: Tensor
    """The examples that intervals left undecided. `bounds` is for these alone."""
    bounds: LinearBounds | None


def tightened(graph: Graph, ball: Ball, y: Tensor, enough: float, units: int = UNITS) -> Tightened:
    """Lower bounds on the margins. Any that intervals put above `enough` are left at that."""
    margins = Intervals(graph, ball).proven_margins(y)
    rows = (margins <= enough).any(1).nonzero()[:, 0]
    if not len(rows):
        return Tightened(margins, rows, None)
    bounds = LinearBounds(graph, ball[rows], units)
    known = bounds.intervals.proven_margins(y[rows]).maximum(margins[rows])
    margins[rows] = bounds.margins(y[rows], known, enough)
    return Tightened(margins, rows, bounds)
