"""The exact answer for small ReLU networks."""

import time
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from epsball import Certifier, Positive, Task, Threat, Unsupported, WhiteBox
from epsball_plugins.certifiers.backward import LinearBounds
from epsball_plugins.certifiers.ball import Ball
from epsball_plugins.certifiers.crown import tightened
from epsball_plugins.certifiers.graph.nodes import Graph
from epsball_plugins.certifiers.graph.nonlinear import MaxPool, Smooth
from epsball_plugins.certifiers.graph.trace import trace
from epsball_plugins.certifiers.intervals import batch_size
from epsball_plugins.certifiers.program import Program, TooLarge

EXAMPLES_AT_ONCE = 16
"""Few enough to keep the progress bar moving."""


@dataclass(frozen=True)
class MILP(Certifier):
    """Decides small ReLU networks exactly in Linf, with HiGHS on CROWN's bounds.

    An example that takes more than `seconds` is left open.
    """

    norms = ("Linf",)
    costly = True

    seconds: Positive = 60

    def prepare(self, model: WhiteBox, x: Tensor, threat: Threat) -> Graph:
        graph = trace(model, x, model.module)
        for node in graph.nodes:
            if isinstance(node.operation, MaxPool | Smooth):
                raise Unsupported(f"{node.layer} is neither affine nor made of ReLUs")
        return graph

    def run(self, task: Task) -> Tensor:
        size = min(EXAMPLES_AT_ONCE, batch_size(task.prepared, task.x.device))
        with torch.no_grad():
            return task.in_batches(size, partial(self._decide, task.prepared))

    def _decide(self, graph: Graph, task: Task) -> Tensor:
        ball = Ball(task.x.double(), task.threat)
        margins, rows, bounds = tightened(graph, ball, task.y, graph.clearance)
        certified = (margins > graph.clearance).all(1)
        for place, row in enumerate(rows.tolist()):
            if bounds is not None and not certified[row]:
                lowest, rivals = margins[row].sort()
                rivals = rivals[lowest <= graph.clearance]
                certified[row] = self._solve(task[rows], bounds, place, rivals)
        return certified

    def _solve(self, task: Task, bounds: LinearBounds, row: int, rivals: Tensor) -> bool:
        """Tries the classes that CROWN leaves open, the least safe first, until one is a break."""
        deadline, search = time.monotonic() + self.seconds, task.search[row : row + 1]
        try:
            program = Program(bounds, row, task.y, rivals)
        except TooLarge:
            search.flag("too-large", "some examples are too large for milp, and were left open")
            return False
        proven = True
        for rival in range(len(rivals)):
            answer = program.solve(rival, max(0, deadline - time.monotonic()))
            proven &= answer.proven
            if answer.candidate is not None:
                candidate = torch.from_numpy(answer.candidate).to(search.x).view_as(search.x)
                if search.submit(search.region.project_(candidate)).any():
                    return False
            if answer.timed_out:
                search.flag("time-out", f"milp left examples open after {self.seconds:g} s each")
                return False
        if not proven:
            search.note(
                "within-rounding", "milp left examples open whose margin is within rounding"
            )
        return proven
