"""Certified radii from the product of the layers' norms."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from epsball import Certifier, Task, Threat, WhiteBox
from epsball_plugins.certifiers.graph.affine import Affine, Linear, Scale, Sum
from epsball_plugins.certifiers.graph.nodes import Graph, Node
from epsball_plugins.certifiers.graph.nonlinear import OWN_ROUNDING, Nonlinear, Smooth
from epsball_plugins.certifiers.graph.trace import trace
from epsball_plugins.certifiers.intervals import batch_size, differences
from epsball_plugins.certifiers.rounding import Rounding
from epsball_plugins.certifiers.spectral import absolute_norm, operator_norm


@dataclass(frozen=True)
class Lipschitz(Certifier):
    """A radius from the margin and true bounds on the layers' norms (Tsuzuku et al. 2018)."""

    radii = True

    def prepare(self, model: WhiteBox, x: Tensor, threat: Threat) -> "Gains":
        return Gains(trace(model, x, model.module), x.device)

    def run(self, task: Task) -> Tensor:
        gains: Gains = task.prepared
        task.search.note(
            "lipschitz", f"the logits' Lipschitz constant is at most {gains.total:.4g}"
        )
        size = batch_size(gains.graph, task.x.device)
        radius = task.in_batches(size, lambda part: gains.radius(part.x.double(), part.y))
        return radius if task.threat.norm == "L2" else radius / task.x[0].numel() ** 0.5


class _Gain(NamedTuple):
    own: float
    """The node's Lipschitz constant in each of its inputs."""
    fused: float | None = None
    """For a scaling of a linear layer's channels, the constant of the two together."""
    size: tuple[float, float] | None = None
    """If it rounds, its terms have a norm of at most `size[0] * |input| + size[1]`."""


class Gains:
    """How far each node of a graph can move, in L2, when the input does."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self._device = graph, device
        self._gains, self.constants = [_Gain(1)], [1.0]
        for node in graph.nodes[1:]:
            self._gains.append(gain := self._gain(node))
            constant = gain.own * sum(self.constants[number] for number in node.inputs)
            if gain.fused is not None:
                constant = gain.fused * self.constants[graph.nodes[node.inputs[0]].inputs[0]]
            self.constants.append(constant)

    @property
    def total(self) -> float:
        return self.constants[-1]

    def radius(self, x: Tensor, y: Tensor) -> Tensor:
        """The L2 radius within which the true class stays highest, rounding included."""
        values, tail = self.graph(x), differences(self.graph, y, x.dtype)
        lengths = [(number, weights.flatten(2).norm(dim=2)) for number, weights in tail]
        feed, length = lengths.pop()
        margins = values[-1].gather(1, y[:, None]) - values[-1] - self.graph.clearance

        def nearest(margins: Tensor) -> Tensor:
            radii: Tensor = (margins / (length * self.constants[feed])).nan_to_num(0)
            return radii.scatter(1, y[:, None], torch.inf).amin(1).clamp_min(0)

        # No two images are further apart than the box's diagonal.
        errors, drifts = self._rounding(values, nearest(margins).clamp_max(x[0].numel() ** 0.5))
        margins = margins - length * drifts[feed][:, None]
        for number, weight in lengths:
            margins = margins - weight * errors[number][:, None]
        return nearest(margins) * (1 - OWN_ROUNDING)

    def _rounding(self, values: list[Tensor], reach: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Within `reach` of the input: each node's own error, and its error from all causes."""
        errors, drifts = [torch.zeros_like(reach)], [torch.zeros_like(reach)]
        clean = [value.flatten(1).norm(dim=1) for value in values]
        for number, node in enumerate(self.graph.nodes[1:], 1):
            gain, error = self._gains[number], errors[0]
            inherited = gain.own * sum((drifts[i] for i in node.inputs), errors[0])
            if gain.fused is not None:
                layer = node.inputs[0]
                before = drifts[self.graph.nodes[layer].inputs[0]]
                inherited = gain.fused * before + gain.own * errors[layer]
            if gain.size is not None:
                inputs = (clean[i] + self.constants[i] * reach + drifts[i] for i in node.inputs)
                size = gain.size[0] * sum(inputs, errors[0]) + gain.size[1]
                result = clean[number] + self.constants[number] * reach + inherited
                rounding = Rounding.of(node)
                error = rounding.error(size, result) + rounding.floor * node.shape.numel() ** 0.5
                error = error.where(size < rounding.largest, torch.inf)
            errors.append(error)
            drifts.append(inherited + error)
        return errors, drifts

    def _gain(self, node: Node) -> _Gain:
        operation = node.operation
        if isinstance(operation, Sum):
            return _Gain(1, size=(1, 0))
        if isinstance(operation, Nonlinear):
            return _Gain(operation.steepest, size=(1, 0) if isinstance(operation, Smooth) else None)
        assert isinstance(operation, Affine)
        ones = self._ones(node)
        size = absolute_norm(operation, ones), float(operation.size(ones * 0).norm())
        own = operator_norm(operation, ones)
        return _Gain(own, self._fused(node), None if operation.exact else size)

    def _fused(self, node: Node) -> float | None:
        before = self.graph.nodes[node.inputs[0]]
        scale, layer = node.operation, before.operation
        if not (isinstance(scale, Scale) and isinstance(layer, Linear)):
            return None
        factors = scale.factor.expand(node.shape).reshape(node.shape[0], -1).abs().amax(1)
        weight = layer.weight * factors.view(-1, *[1] * (layer.weight.ndim - 1))
        return operator_norm(replace(layer, weight=weight), self._ones(before))

    def _ones(self, node: Node) -> Tensor:
        shape = self.graph.shape_before(node)
        return torch.ones(1, *shape, dtype=torch.float64, device=self._device)
