"""Norms that can measure, project, sample and step. Every tensor has one row an example."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from epsball.errors import unknown
from epsball.rows import per_row


class Norm(str, ABC):
    """A norm. It is also its own name, so `threat.norm == "Linf"` works."""

    order: float
    dual_order: float

    def measure(self, delta: Tensor) -> Tensor:
        return _length(delta, self.order)

    def dual(self, gradient: Tensor) -> Tensor:
        """The most that a unit step can gain along `gradient`."""
        return _length(gradient, self.dual_order)

    @abstractmethod
    def project(self, delta: Tensor, eps: float) -> Tensor:
        """The nearest point of the ball of radius `eps`."""

    @abstractmethod
    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        """Uniform draws from the unit ball."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The unit step that gains most along `gradient`; zero where that is zero."""


def _length(rows: Tensor, order: float) -> Tensor:
    flat = rows.flatten(1)
    if order == 2:
        length: Tensor = torch.linalg.vector_norm(flat, dim=1)
        return length
    # `vector_norm` is not vectorised for these two orders on a CPU.
    return flat.abs().sum(1) if order == 1 else flat.abs().amax(1)


class _Linf(Norm):
    order, dual_order = torch.inf, 1

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta.clamp(-eps, eps)

    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        return like.new_empty(like.shape).uniform_(-1, 1, generator=generator)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()


class _L2(Norm):
    order, dual_order = 2, 2

    def project(self, delta: Tensor, eps: float) -> Tensor:
        length = self.measure(delta).clamp_min(torch.finfo(delta.dtype).tiny)
        return delta * per_row((eps / length).clamp_max(1), delta)

    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        direction = self.steepest(like.new_empty(like.shape).normal_(generator=generator))
        volume = like.new_empty(len(like)).uniform_(generator=generator)
        return direction * per_row(volume ** (1 / like.shape[1:].numel()), like)

    def steepest(self, gradient: Tensor) -> Tensor:
        # Dividing by the largest entry first keeps the squares from underflowing.
        largest = LINF.measure(gradient).clamp_min(torch.finfo(gradient.dtype).tiny)
        scaled = gradient / per_row(largest, gradient)
        return scaled.div_(per_row(self.measure(scaled).clamp_min(1e-12), scaled))


LINF: Norm = _Linf("Linf")
L2: Norm = _L2("L2")
NORMS = (LINF, L2)


def named(name: str) -> Norm:
    """The norm called `name`, in any letter case, with or without its L."""
    for norm in NORMS:
        if str(name).lower().removeprefix("l") == norm.lower().removeprefix("l"):
            return norm
    raise unknown("norm", str(name), map(str, NORMS))
