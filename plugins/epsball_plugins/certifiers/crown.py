"""CROWN."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from epsball_plugins.certifiers.backward import LinearBounds
from epsball_plugins.certifiers.ball import Ball
from epsball_plugins.certifiers.graph.nodes import Graph
from epsball_plugins.certifiers.ibp import MarginCertifier
from epsball_plugins.certifiers.intervals import Intervals


@dataclass(frozen=True)
class Crown(MarginCertifier):
    """Linear bounds (Zhang et al. 2018), or the interval bounds wherever those are tighter."""

    def margins(self, graph: Graph, ball: Ball, y: Tensor) -> Tensor:
        return tightened(graph, ball, y, graph.clearance).margins


class Tightened(NamedTuple):
    margins: Tensor
    rows: Tensor
    """The examples that intervals left undecided. `bounds` is for these alone."""
    bounds: LinearBounds | None


def tightened(graph: Graph, ball: Ball, y: Tensor, enough: float) -> Tightened:
    """Lower bounds on the margins. Any that intervals put above `enough` are left at that."""
    margins = Intervals(graph, ball).proven_margins(y)
    rows = (margins <= enough).any(1).nonzero()[:, 0]
    if not len(rows):
        return Tightened(margins, rows, None)
    bounds = LinearBounds(graph, ball[rows])
    known = bounds.intervals.proven_margins(y[rows]).maximum(margins[rows])
    margins[rows] = bounds.margins(y[rows], known, enough)
    return Tightened(margins, rows, bounds)
