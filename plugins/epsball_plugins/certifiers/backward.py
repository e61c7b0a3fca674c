"""Linear bounds by substitution from a node back to the input (Zhang et al. 2018)."""

from collections.abc import Callable, Container, Iterator

import torch
from torch import Tensor

from epsball_plugins.certifiers.ball import Ball, lowest
from epsball_plugins.certifiers.graph.affine import Affine, Box, Linear, Reshape, Scale, Sum
from epsball_plugins.certifiers.graph.nodes import Graph, Node
from epsball_plugins.certifiers.graph.nonlinear import Lines, Nonlinear
from epsball_plugins.certifiers.intervals import Intervals
from epsball_plugins.certifiers.weights import Kept, Weights, dot, flat

ROW_VALUES = {"cpu": 2**17, "cuda": 2**26}
"""The most weights that one batch of rows has on one node."""
FEWEST_ROWS = 16
UNITS = 30_000
"""The most hidden units of one example that are tightened, unless the user says otherwise."""

Passage = Callable[[int, Weights], tuple[Weights, Tensor]]
"""Takes weights on a nonlinear node to weights on its input, and a constant."""


class LinearBounds:
    """Each node's box, with the input of every nonlinear node tightened by substitution."""

    def __init__(self, graph: Graph, ball: Ball, units: int = UNITS) -> None:
        self.graph, self.ball = graph, ball
        self._lines: dict[int, Lines] = {}
        self.kept = Kept()
        self._widest = 1
        self.units_left = torch.full((len(ball.x),), units, device=ball.x.device)
        """Negative where some layers kept their intervals."""
        self._middles: dict[int, tuple[Tensor, Tensor]] = {}
        self._mixings = _mixings(graph)
        self.intervals = Intervals(graph, ball, tighten=self._tighten)

    def margins(self, y: Tensor, known: Tensor, enough: float) -> Tensor:
        """The margins `known`, with those that are not above `enough` tightened."""
        examples, rivals = ((known <= enough) & self.intervals.finite[:, None]).nonzero().T
        last, found = len(self.graph.nodes) - 1, known.clone()
        for rows in self._batches(len(examples)):
            bound = self.lowest(last, self.differences(examples[rows], y, rivals[rows]))
            found[examples[rows], rivals[rows]] = bound
        return found.maximum(known)

    def differences(self, examples: Tensor, y: Tensor, rivals: Tensor) -> Weights:
        """The true logit less a rival's, for each row."""
        values = self.ball.x.new_zeros(len(examples), self.graph.classes)
        values.scatter_(1, y[examples, None], 1).scatter_(1, rivals[:, None], -1)
        return Weights(values, examples, self.graph.nodes[-1].shape, self.kept)

    def lowest(self, number: int, weights: Weights) -> Tensor:
        """A lower bound on each row's function of node `number`. It is never NaN."""
        ends = [0] if self.ball.round else [n for n, count in self._mixings.items() if not count]
        number, weights, constant, rounding = self.substitute(number, weights, self._relax, ends)
        if self.ball.round:
            x, low, high = (flat(weights.take(table)) for table in (self.ball.x, *self.ball.box))
            least = lowest(flat(weights.values), x, Box(low, high), self.ball.eps)
        else:
            if number not in self._middles:
                low, high = self.intervals.boxes[number]
                self._middles[number] = (low + high) / 2, (high - low) / 2
            centre, radius = map(weights.take, self._middles[number])
            least = dot(weights.values, centre) - dot(weights.values.abs(), radius)
        return (least + constant - rounding).nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def substitute(
        self, number: int, weights: Weights, passage: Passage, ends: Container[int] = (0,)
    ) -> tuple[int, Weights, Tensor, Tensor]:
        """The rows as weights on one of `ends` and a constant, and how far rounding moves them."""
        pending = {number: weights}
        constant = weights.values.new_zeros(len(weights.values))
        rounding = torch.zeros_like(constant)
        while (number := max(pending)) not in ends or len(pending) > 1:
            weights, node = pending.pop(number), self.graph.nodes[number]
            if (error := self.intervals.errors[number]) is not None:
                rounding += dot(weights.values.abs(), weights.take(error))
            if isinstance(node.operation, Affine):
                if node.operation.shift is not None:
                    constant += dot(weights.values, weights.take_shared(node.operation.shift))
                weights = weights.through(node.operation, self.graph.shape_before(node))
            elif not isinstance(node.operation, Sum):
                weights, more = passage(number, weights)
                constant += more
            for source in node.inputs:
                pending[source] = pending[source] + weights if source in pending else weights
            self._widest = max(self._widest, weights.values[0].numel())
        return number, pending[number], constant, rounding

    def _relax(self, number: int, weights: Weights) -> tuple[Weights, Tensor]:
        """A positive weight takes the line below the node, and a negative one the line above."""
        node = self.graph.nodes[number]
        if number not in self._lines:
            assert isinstance(node.operation, Nonlinear)
            self._lines[number] = node.operation.lines(self.intervals.boxes[node.inputs[0]])
        lines = self._lines[number]
        weights = weights if lines.source is None else weights.dense()
        falling = weights.values.clamp_max(0)
        rising = weights.values - falling
        constant = dot(falling, weights.take(lines.upper_offset))
        if lines.offset is not None:
            constant += dot(rising, weights.take(lines.offset))
        values = rising.mul_(weights.take(lines.slope))
        values.addcmul_(falling, weights.take(lines.upper_slope))
        if lines.source is None:
            return weights.holding(values), constant
        shape = self.graph.shape_before(node)
        spread = values.new_zeros(len(values), shape.numel())
        spread.scatter_add_(1, weights.take(lines.source).flatten(1), values.flatten(1))
        return weights.on(spread.view(-1, *shape)), constant

    def _tighten(self, intervals: Intervals, node: Node) -> None:
        self.intervals, number = intervals, node.inputs[0]
        assert isinstance(node.operation, Nonlinear)
        if self._mixings.get(number, 2) <= (0 if self.ball.round else 1):
            return  # Over a box, the first layer's intervals are exact.
        box = intervals.boxes[number] = Box(
            *(end.contiguous().clone() for end in intervals.boxes[number])
        )
        low, high = (end.flatten(1) for end in box)
        # The end that is nearer to zero goes first, since it may settle a ReLU alone.
        signs = torch.ones_like(low).where(low + high > 0, -1)
        self.units_left -= node.operation.undecided(box).flatten(1).sum(1)
        afforded = intervals.finite & (self.units_left >= 0)
        # Before any flattening, a unit depends on a window of the image and not on all of it.
        while isinstance(self.graph.nodes[number].operation, Reshape):
            number = self.graph.nodes[number].inputs[0]
        for sign in (signs, -signs):
            wanted = node.operation.undecided(box).flatten(1) & afforded[:, None]
            examples, units = wanted.nonzero().T
            for rows in self._batches(len(examples)):
                place = examples[rows], units[rows]
                picked = Weights.picking(
                    *place, sign[place], self.graph.nodes[number].shape, self.kept
                )
                bound, rising = self.lowest(number, picked), sign[place] > 0
                low[place] = low[place].maximum(bound.where(rising, -torch.inf))
                high[place] = high[place].minimum(-bound.where(~rising, -torch.inf))

    def _batches(self, count: int) -> Iterator[slice]:
        """A first few rows show how wide they grow, which sets the size of the other batches."""
        self._widest, start, size = 1, 0, FEWEST_ROWS
        while start < count:
            yield slice(start, start := start + size)
            size = max(FEWEST_ROWS, ROW_VALUES[self.ball.x.device.type] // self._widest)


def _mixings(graph: Graph) -> dict[int, int]:
    """For each node that only scalings and linear layers lead to, how many of the latter."""
    counts = {0: 0}
    for number, node in enumerate(graph.nodes):
        if isinstance(node.operation, Linear | Reshape | Scale) and node.inputs[0] in counts:
            counts[number] = counts[node.inputs[0]] + isinstance(node.operation, Linear)
    return counts
