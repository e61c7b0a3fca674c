"""A graph, and the builder that the rules add its nodes to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Size, Tensor

from epsball_plugins.certifiers.graph.affine import Affine, Reshape, Scale, Sum
from epsball_plugins.certifiers.graph.nonlinear import Nonlinear, ReLU
from epsball_plugins.certifiers.graph.tape import Call, Value

Operation = Affine | Sum | Nonlinear


class Refusal(Exception):
    """What a layer does that no rule covers, worded to follow the layer's name."""


@dataclass(frozen=True)
class Node:
    operation: Operation | None
    """None for the model's input."""
    inputs: tuple[int, ...]
    shape: Size
    """Of one example."""
    dtype: torch.dtype
    """What the model itself computes it in."""
    layer: str = ""


@dataclass(frozen=True)
class Graph:
    """Nodes in the order of their use. The first is the input, and the last holds the logits."""

    nodes: list[Node]
    squash: Callable[[Tensor], Tensor] | None = None
    """The softmax that the model ends in, if it does."""

    def __call__(self, x: Tensor) -> list[Tensor]:
        """The value of every node."""
        values = [x]
        for node in self.nodes[1:]:
            assert node.operation is not None
            values.append(node.operation(*(values[number] for number in node.inputs)))
        return values

    @property
    def classes(self) -> int:
        return self.nodes[-1].shape[0]

    @property
    def clearance(self) -> float:
        """A margin above this keeps the true class strictly highest after the softmax rounds."""
        return 0.0 if self.squash is None else 2.0**-16

    def shape_before(self, node: Node) -> Size:
        return self.nodes[node.inputs[0]].shape


class Builder:
    """Turns calls into nodes. A rule reads `call`, and returns the number of its last node."""

    call: Call
    layer: str

    def __init__(self, x: Value, training: bool) -> None:
        self.nodes = [Node(None, (), x.shape[1:], x.tensor.dtype)]
        self.numbers = {x: 0}
        self.rows, self.device, self.training = x.shape[0], x.tensor.device, training
        self.squash: tuple[int, Callable[[Tensor], Tensor]] | None = None

    def __getitem__(self, name: str) -> Any:
        return self.call.arguments[name]

    @property
    def shape(self) -> Size:
        """Of one example in the call's result. A single number gets an axis."""
        whole = self.call.result.shape
        if whole[:1] != (self.rows,):
            raise Refusal(f"mixes the images of a batch, in {self.call.name}")
        return whole[1:] or Size([1])

    def node(self, value: object) -> int:
        if not isinstance(value, Value) or value not in self.numbers:
            raise Refusal(f"uses {self.call.name} in a way that has no rule")
        return self.numbers[value]

    def add(self, operation: Operation, *inputs: int) -> int:
        if self.squash is not None and self.squash[0] in inputs:
            raise Refusal("goes on computing after a softmax")
        dtype = self.call.result.tensor.dtype
        self.nodes.append(Node(operation, inputs, self.shape, dtype, self.layer))
        return len(self.nodes) - 1

    def scale(self, number: int, factor: object, offset: object = None) -> int:
        if self.nodes[number].shape != self.shape:
            raise Refusal(f"broadcasts its input in {self.call.name}")
        shift = None if offset is None else self.entries(offset)
        return self.add(Scale(self.entries(factor), shift), number)

    def reshape(self, number: int) -> int:
        same = self.nodes[number].shape == self.shape
        return number if same else self.add(Reshape(self.shape), number)

    def relu(self, number: int) -> int:
        return self.add(ReLU(), number)

    def constant(self, thing: object) -> Tensor:
        """A weight or a number, in the precision that the bounds are computed in."""
        if isinstance(thing, Value):
            raise Refusal(f"applies {self.call.name} to two values that depend on the image")
        if not self.training:
            return torch.as_tensor(thing, dtype=torch.float64, device=self.device).detach()
        return torch.as_tensor(thing, dtype=self.nodes[0].dtype, device=self.device)

    def optional(self, name: str) -> Tensor | None:
        return None if self[name] is None else self.constant(self[name])

    def entries(self, thing: object) -> Tensor:
        """A constant that broadcasts against the result, without its axis for the batch."""
        constant = self.constant(thing)
        if constant.ndim < len(self.call.result.shape):
            return constant
        if len(constant) > 1 and not (constant == constant[:1]).all():
            raise Refusal("treats the images of a batch differently")
        return constant[0]

    def graph(self, output: int) -> Graph:
        """The nodes that `output` depends on."""
        squash = self.squash[1] if self.squash and self.squash[0] == output else None
        needed = {0, output}
        for number in range(output, 0, -1):
            if number in needed:
                needed.update(self.nodes[number].inputs)
        places = {number: place for place, number in enumerate(sorted(needed))}
        kept = [self.nodes[number] for number in places]
        return Graph([replace(n, inputs=tuple(places[i] for i in n.inputs)) for n in kept], squash)
