"""Interval bound propagation (Gowal et al. 2018), with or without an allowance for rounding."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from epsball import Threat
from epsball_plugins.certifiers.ball import Ball, lowest
from epsball_plugins.certifiers.graph.affine import Affine, Box, Linear, Reshape, Scale, Sum
from epsball_plugins.certifiers.graph.nodes import Graph, Node
from epsball_plugins.certifiers.graph.nonlinear import Nonlinear, Smooth
from epsball_plugins.certifiers.rounding import Rounding

BATCH_VALUES = {"cpu": 2**19, "cuda": 2**26}
"""The most values, over all the nodes, that one batch of examples has."""


class Intervals:
    """A box for each node that holds its value at every input of the ball.

    With `rounding`, that is the value which the model computes in its own precision, and
    `errors[n]` bounds how far node n can be from the exact function of its inputs. `tighten` may
    shrink the box of a nonlinear node's input before that is used.
    """

    def __init__(
        self,
        graph: Graph,
        ball: Ball,
        rounding: bool = True,
        tighten: Callable[["Intervals", Node], None] | None = None,
    ) -> None:
        self.graph, self.ball = graph, ball
        self.boxes = [ball.box]
        self.errors: list[Tensor | None] = [None]
        self.finite = torch.ones(len(ball.x), dtype=torch.bool, device=ball.x.device)
        """False where the model may overflow, so that the boxes mean nothing."""
        self._ellipsoids: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        if ball.round:
            axes = torch.full_like(ball.x[:1], ball.eps)
            self._ellipsoids[0] = ball.x, axes, torch.zeros_like(ball.x)
        for node in graph.nodes[1:]:
            if tighten and isinstance(node.operation, Nonlinear):
                tighten(self, node)
            self._add(node, rounding)

    def margins(self, y: Tensor) -> Tensor:
        """Lower bounds on the true logit less each logit, so 0 for the true class itself."""
        number, bound = 0, torch.zeros((), dtype=self.ball.x.dtype, device=y.device)
        for number, weights in (steps := differences(self.graph, y, self.ball.x.dtype)):
            operation, error = self.graph.nodes[number].operation, self.errors[number]
            if number == steps[-1][0]:
                break
            if isinstance(operation, Affine) and operation.shift is not None:
                bound = bound + (weights * operation.shift).flatten(2).sum(2)
            if error is not None:
                bound = bound - _dot(weights.abs(), error)
        low, high = self.boxes[number]
        if number == 0 and self.ball.round:
            x, low, high = (t[:, None].expand_as(weights) for t in (self.ball.x, low, high))
            rows, x, low, high = (t.flatten(0, 1).flatten(1) for t in (weights, x, low, high))
            return bound + lowest(rows, x, Box(low, high), self.ball.eps).view(len(y), -1)
        return bound + _dot(weights, low) + _dot(weights.clamp_max(0), high - low)

    def proven_margins(self, y: Tensor) -> Tensor:
        """`margins` for a certificate: infinite for the true class, and never NaN."""
        margins = self.margins(y).nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        return margins.masked_fill(~self.finite[:, None], -torch.inf).scatter(
            1, y[:, None], torch.inf
        )

    def _add(self, node: Node, rounding: bool) -> None:
        operation, boxes = node.operation, [self.boxes[number] for number in node.inputs]
        assert operation is not None
        box, error = operation.interval(*boxes), None
        if isinstance(operation, Linear) and node.inputs[0] in self._ellipsoids:
            centre, axes, slack = self._ellipsoids[node.inputs[0]]
            squared = replace(operation, weight=operation.weight**2, bias=None)
            # The small constant keeps the root's gradient finite.
            radius = (squared(axes**2) + 1e-30).sqrt()
            radius = radius + operation.absolute(slack) if rounding else radius
            centre = operation(centre)
            box = box.within(Box(centre - radius, centre + radius))
        if rounding and (error := self._error(node, boxes, box)) is not None:
            box = Box(box.low - error, box.high + error)
        if isinstance(operation, Scale | Reshape) and node.inputs[0] in self._ellipsoids:
            centre, axes, slack = self._ellipsoids[node.inputs[0]]
            slack = operation.absolute(slack) + (0 if error is None else error)
            self._ellipsoids[len(self.boxes)] = operation(centre), operation.absolute(axes), slack
        self.boxes.append(box)
        self.errors.append(error)

    def _error(self, node: Node, boxes: list[Box], result: Box) -> Tensor | None:
        operation, rounding = node.operation, Rounding.of(node)
        error = None
        if type(operation) is Linear:
            size, error = rounding.dense(operation, boxes[0])
        elif isinstance(operation, Affine) and not operation.exact:
            size = operation.size(boxes[0].magnitude())
        elif isinstance(operation, Sum):
            size = boxes[0].magnitude() + boxes[1].magnitude()
        elif isinstance(operation, Smooth):
            size = boxes[0].magnitude()
        else:
            return None
        self.finite &= size.flatten(1).amax(1) < rounding.largest
        return rounding.error(size, result.magnitude()) if error is None else error


def differences(graph: Graph, y: Tensor, dtype: torch.dtype) -> list[tuple[int, Tensor]]:
    """The true logit less each logit, as weights on each node of the model's affine tail.

    The weights have shape (examples, classes, *node's shape). The last pair is for the node that
    feeds the tail. Bounding there is tighter than comparing the logits' own intervals.
    """
    eye = torch.eye(graph.classes, dtype=dtype, device=y.device)
    steps = [(len(graph.nodes) - 1, eye[y][:, None] - eye)]
    while isinstance((node := graph.nodes[steps[-1][0]]).operation, Affine):
        weights = node.operation.transpose(steps[-1][1].flatten(0, 1), graph.shape_before(node))
        steps.append((node.inputs[0], weights.unflatten(0, (len(y), -1))))
    return steps


def batch_size(graph: Graph, device: torch.device) -> int:
    one = torch.zeros(1, dtype=torch.long, device=device)
    tail = sum(weights.numel() for _, weights in differences(graph, one, torch.float64))
    values = tail // 4 + sum(node.shape.numel() for node in graph.nodes)
    return max(1, BATCH_VALUES[device.type] // values)


def training_margins(graph: Graph, x: Tensor, y: Tensor, threat: Threat) -> Tensor:
    """`Intervals.margins` with gradients, in the precision of `x`. They certify nothing."""
    return Intervals(graph, Ball(x, threat), rounding=False).margins(y)


def _dot(weights: Tensor, values: Tensor) -> Tensor:
    return (weights.flatten(2) @ values.flatten(1)[:, :, None])[:, :, 0]
