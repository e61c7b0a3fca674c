"""One example's question as a mixed-integer linear program (Tjeng et al. 2019)."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize, sparse
from torch import Tensor

from epsball_plugins.certifiers.backward import LinearBounds
from epsball_plugins.certifiers.graph.nonlinear import ReLU
from epsball_plugins.certifiers.weights import Weights

SOLVER_TOLERANCE = 2e-6
"""Each equation is loosened by this, which is twice what HiGHS takes as feasible."""
DROPPED = 1e-9
"""HiGHS takes a coefficient as small as this to be zero."""
LARGEST = 1e6
"""Beyond this, a number swamps the solver's tolerances."""
MOST_WEIGHTS = 2**23
GAP = 0.1
"""A counterexample need only be this near to the worst one."""


class TooLarge(Exception):
    """The program has too many weights, or numbers that are too large to trust the solver with."""


class Answer(NamedTuple):
    proven: bool
    candidate: NDArray[np.float64] | None
    timed_out: bool


class Program:
    """A ReLU that the bounds decide is linear or zero over the ball, so it is substituted away.

    That leaves the input of each undecided ReLU, and each margin, as a linear function of the
    pixels and of the undecided ReLUs' outputs, give or take the model's rounding.
    """

    def __init__(self, bounds: LinearBounds, example: int, y: Tensor, rivals: Tensor) -> None:
        self._bounds, self._example = bounds, example
        nodes, boxes = bounds.graph.nodes, bounds.intervals.boxes
        self._units, ends = {}, [[end[example].flatten() for end in boxes[0]]]
        for number, node in enumerate(nodes):
            if isinstance(node.operation, ReLU):
                low, high = (end[example].flatten() for end in boxes[node.inputs[0]])
                self._units[number] = units = ((low < 0) & (high > 0)).nonzero()[:, 0]
                ends.append([low[units], high[units]])
        self._low, self._high = (torch.cat(end).cpu().numpy() for end in zip(*ends, strict=True))
        self._pixels, self._relus = len(ends[0][0]), len(self._low) - len(ends[0][0])
        widest = max(len(self._low), *(node.shape.numel() for node in nodes))
        if self._relus * widest > MOST_WEIGHTS or not bounds.intervals.finite[example]:
            raise TooLarge
        parts = []
        for number, units in self._units.items():
            if len(units):
                examples, signs = torch.full_like(units, example), ends[0][0].new_ones(len(units))
                picked = Weights.picking(examples, units, signs, nodes[number].shape, bounds.kept)
                parts.append(self._functions(nodes[number].inputs[0], picked.dense()))
        differences = bounds.differences(torch.full_like(rivals, example), y, rivals)
        parts.append(self._functions(len(nodes) - 1, differences))
        joined = [torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)]
        if not all((np.abs(part) < LARGEST).all() for part in (*joined, self._low, self._high)):
            raise TooLarge
        self._weights, self._constant, slack = joined
        dropped = DROPPED * np.maximum(-self._low, self._high).sum()
        self._slack = slack + dropped + SOLVER_TOLERANCE

    def solve(self, rival: int, seconds: float) -> Answer:
        """Looks for an input at which the margin to `rivals[rival]` is not above zero.

        The variables are the pixels, each ReLU's output, each ReLU's input, the margin, and whether
        each ReLU is on.
        """
        pixels, relus = self._pixels, self._relus
        rows = np.r_[:relus, relus + rival]
        weights, constant, slack = self._weights[rows], self._constant[rows], self._slack[rows]
        low, high = self._low[pixels:] - SOLVER_TOLERANCE, self._high[pixels:] + SOLVER_TOLERANCE
        output, before = sparse.eye(relus, pixels + relus, pixels), sparse.eye(relus, relus + 1)
        blocks: list[list[Any]] = [
            [sparse.coo_matrix(-weights), sparse.eye(relus + 1), None],
            [output, -before, None],  # output >= input
            [output, -before, sparse.diags(-low)],  # output <= input, if it is on
            [output, None, sparse.diags(-high)],  # output <= 0, if it is off
        ]
        zeros, ones = np.zeros(relus), np.ones(relus)
        least = np.r_[constant - slack, zeros, np.full(2 * relus, -np.inf)]
        most = np.r_[constant + slack, np.full(relus, np.inf), -low, zeros]
        lowest = np.r_[self._low[:pixels], zeros, low, -np.inf, zeros]
        highest = np.r_[self._high[:pixels], high, high, self._bounds.graph.clearance, ones]
        found = optimize.milp(
            np.r_[np.zeros(pixels + 2 * relus), 1, zeros],
            integrality=np.r_[np.zeros(pixels + 2 * relus + 1, dtype=int), np.ones(relus, int)],
            bounds=optimize.Bounds(lowest, highest),
            constraints=optimize.LinearConstraint(sparse.bmat(blocks), least, most),
            # Presolve finds little here, and is one more place for a wrong "infeasible" to arise.
            options={"time_limit": seconds, "presolve": False, "mip_rel_gap": GAP},
        )
        # scipy gives a faulty model the same status as an infeasible one.
        proven = found.status == 2 and found.message.startswith("The problem is infeasible")
        return Answer(proven, None if found.x is None else found.x[:pixels], found.status == 1)

    def _functions(self, number: int, weights: Weights) -> tuple[Tensor, Tensor, Tensor]:
        rows, bounds = len(weights.values), self._bounds
        columns = {n: weights.values.new_zeros(rows, len(u)) for n, u in self._units.items()}

        def passage(number: int, weights: Weights) -> tuple[Weights, Tensor]:
            columns[number] = weights.values.flatten(1)[:, self._units[number]]
            low = bounds.intervals.boxes[bounds.graph.nodes[number].inputs[0]].low[self._example]
            return weights.holding(weights.values * (low >= 0)), weights.values.new_zeros(rows)

        _, on_input, constant, slack = bounds.substitute(number, weights, passage)
        return torch.cat([on_input.values.flatten(1), *columns.values()], 1), constant, slack
