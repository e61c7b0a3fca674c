"""Interval bound propagation as a certifier, and the base of those that read the graph."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import Certifier, Task, Threat, WhiteBox
from epsball_plugins.certifiers.ball import Ball
from epsball_plugins.certifiers.graph.nodes import Graph
from epsball_plugins.certifiers.graph.trace import trace
from epsball_plugins.certifiers.intervals import Intervals, batch_size


@dataclass(frozen=True)
class MarginCertifier(Certifier):
    """Certifies an example when every wrong logit is shown to stay below the true one."""

    def prepare(self, model: WhiteBox, x: Tensor, threat: Threat) -> Graph:
        return trace(model, x, model.module)

    def run(self, task: Task) -> Tensor:
        graph: Graph = task.prepared

        def work(part: Task) -> Tensor:
            margins = self.margins(part, graph, Ball(part.x.double(), part.threat))
            return (margins > graph.clearance).all(1)

        with torch.no_grad():
            return task.in_batches(batch_size(graph, task.x.device), work)

    @abstractmethod
    def margins(self, task: Task, graph: Graph, ball: Ball) -> Tensor:
        """Lower bounds on the true logit less each other one; infinity for the true class."""


@dataclass(frozen=True)
class IBP(MarginCertifier):
    """Interval bound propagation (Gowal et al. 2018), for networks that were trained for it."""

    def margins(self, task: Task, graph: Graph, ball: Ball) -> Tensor:
        return Intervals(graph, ball).proven_margins(task.y)
