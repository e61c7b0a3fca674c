"""Norms that can measure, project, sample and step. Every tensor has one row an example."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from epsball.errors import unknown
from epsball.rows import per_row
from epsball.threat.levels import drain_level, fill_level

Radius = float | Tensor
"""One for all rows, or one for each."""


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
    def project(self, delta: Tensor, eps: Radius) -> Tensor:
        """The nearest point of the ball of radius `eps`."""

    @abstractmethod
    def nearest(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        """The nearest point that is both within `eps` of `x` and inside the box [0, 1]."""

    def confine(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        """The projection for the steps of an attack: `nearest`, unless a cheaper one is usual."""
        return self.nearest(x, point, eps)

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


def _each(eps: Radius, rows: Tensor) -> Tensor:
    return eps.to(rows.dtype) if isinstance(eps, Tensor) else rows.new_full((len(rows),), eps)


def _noise(like: Tensor, generator: torch.Generator | None) -> Tensor:
    return like.new_empty(like.shape).uniform_(-1, 1, generator=generator)


class _Linf(Norm):
    order, dual_order = torch.inf, 1

    def project(self, delta: Tensor, eps: Radius) -> Tensor:
        if isinstance(eps, Tensor):
            return delta.clamp(per_row(-eps, delta), per_row(eps, delta))
        return delta.clamp(-eps, eps)

    def nearest(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        return self.project(point - x, eps).add_(x).clamp_(0, 1)

    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        return _noise(like, generator)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()


class _L2(Norm):
    order, dual_order = 2, 2

    def project(self, delta: Tensor, eps: Radius) -> Tensor:
        length = self.measure(delta).clamp_min(torch.finfo(delta.dtype).tiny)
        return delta * per_row((eps / length).clamp_max(1), delta)

    def nearest(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        # It is the box's nearest point to x + t (point - x), for the largest t <= 1 that fits.
        delta, clipped = point - x, point.clamp(0, 1) - x
        squares = delta.flatten(1).square()
        caps = clipped.flatten(1).square() / squares.clamp_min(torch.finfo(x.dtype).tiny)
        share = fill_level(squares, caps, _each(eps, x).square()).clamp_max(1).sqrt()
        return torch.addcmul(x, per_row(share, x), delta).clamp_(0, 1)

    def confine(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        """Onto the ball and then onto the box, as the published attacks project."""
        return self.project(point - x, eps).add_(x).clamp_(0, 1)

    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        direction = self.steepest(like.new_empty(like.shape).normal_(generator=generator))
        volume = like.new_empty(len(like)).uniform_(generator=generator)
        return direction * per_row(volume ** (1 / like.shape[1:].numel()), like)

    def steepest(self, gradient: Tensor) -> Tensor:
        # Dividing by the largest entry first keeps the squares from underflowing.
        largest = LINF.measure(gradient).clamp_min(torch.finfo(gradient.dtype).tiny)
        scaled = gradient / per_row(largest, gradient)
        return scaled.div_(per_row(self.measure(scaled).clamp_min(1e-12), scaled))


class _L1(Norm):
    order, dual_order = 1, torch.inf

    def project(self, delta: Tensor, eps: Radius) -> Tensor:
        return self._shrunk(delta, delta, eps)

    def nearest(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        return self._shrunk(point - x, point.clamp(0, 1).sub_(x), eps).add_(x).clamp_(0, 1)

    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        # Exponential draws over their sum, with one to spare, are uniform on the simplex.
        noise = _noise(like.new_empty(len(like), like.shape[1:].numel() + 1), generator)
        draws = noise.abs().clamp_min_(1e-30).log_().copysign_(noise)
        return (draws[:, 1:] / self.measure(draws).clamp_min(1e-30)[:, None]).view_as(like)

    def steepest(self, gradient: Tensor) -> Tensor:
        return L0.steepest(gradient)

    def _shrunk(self, delta: Tensor, clipped: Tensor, eps: Radius) -> Tensor:
        """Every value shrinks by one amount, and then stays within its value in `clipped`."""
        sizes, caps, radius = delta.flatten(1).abs(), clipped.flatten(1).abs(), _each(eps, delta)
        level = drain_level(sizes, caps, radius)
        sizes = sizes.sub_(level[:, None]).clamp_min_(0).clamp_max_(caps)
        # The level's own rounding adds up over many values.
        fit = (radius / sizes.sum(1).clamp_min_(1e-30)).clamp_max_(1)
        return sizes.mul_(fit[:, None]).copysign_(delta.flatten(1)).view(delta.shape)


class Counting(Norm):
    """L0, which counts the units that have changed: values, or with `pixels` whole pixels."""

    order, dual_order = 0, torch.inf
    pixels = False

    def units(self, batch: Tensor) -> Tensor:
        """`batch` as (rows, values in a unit, units)."""
        channels = batch.shape[1] if self.pixels and batch.ndim > 3 else 1
        return batch.reshape(len(batch), channels, batch.shape[1:].numel() // channels)

    def measure(self, delta: Tensor) -> Tensor:
        # Unlike `sign`, this keeps a NaN.
        return self._totals(delta.abs()).clamp_max_(1).ceil_().sum(1)

    def dual(self, gradient: Tensor) -> Tensor:
        return self._totals(gradient.abs()).amax(1)

    def project(self, delta: Tensor, eps: Radius) -> Tensor:
        return self._best(delta, delta.square(), eps)

    def nearest(self, x: Tensor, point: Tensor, eps: Radius) -> Tensor:
        clipped = point.clamp(0, 1).sub_(x)
        # Keeping a value brings the result nearer by delta^2 - (delta - clipped)^2.
        gains = (point - x).sub_(clipped, alpha=0.5).mul_(clipped)
        return self._best(clipped, gains, eps).add_(x).clamp_(0, 1)

    def sample(self, like: Tensor, generator: torch.Generator | None) -> Tensor:
        """Noise in every value, since the ball has no scale. Projection keeps eps of them."""
        return _noise(like, generator)

    def steepest(self, gradient: Tensor) -> Tensor:
        return self._best(gradient.sign(), gradient.abs(), 1)

    def _totals(self, batch: Tensor) -> Tensor:
        units = self.units(batch)
        return units.sum(1) if units.shape[1] > 1 else units[:, 0]

    def _best(self, delta: Tensor, gains: Tensor, count: Radius) -> Tensor:
        """`delta` in the `count` units of each row with the highest gains, and zero elsewhere."""
        totals = self._totals(gains)
        most = totals.shape[1]
        if not isinstance(count, Tensor):
            most = min(most, int(count))
        elif count.is_cpu and len(count):  # A GPU ranks them all rather than wait for the host.
            most = min(most, int(count.max()))
        places = totals.topk(most, dim=1).indices
        ranks = torch.arange(1, most + 1, device=delta.device)
        kept = (ranks <= _each(count, delta)[:, None]).to(totals.dtype)
        mask = torch.zeros_like(totals).scatter_(1, places, kept)
        return (self.units(delta) * mask[:, None]).view(delta.shape)


class Pixels(Counting):
    pixels = True


LINF: Norm = _Linf("Linf")
L2: Norm = _L2("L2")
L1: Norm = _L1("L1")
L0: Norm = Counting("L0")
NORMS = (LINF, L2, L1, L0, Pixels("L0-pixels"))


def named(name: str) -> Norm:
    """The norm called `name`, in any letter case, with or without its L."""
    for norm in NORMS:
        if str(name).lower().removeprefix("l") == norm.lower().removeprefix("l"):
            return norm
    raise unknown("norm", str(name), map(str, NORMS))
