"""A search in L2 and L1 for a model that bends each pixel value before its first layer.

Behind rounding or a steep curve, a gradient step spreads the budget over values that it barely
changes. This measures the curve, and then buys for each value the move that is worth its cost:
a knapsack on the first layer's gradient, solved through one price for the whole budget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from epsball import Loss, Region, Search, Slope, StepRule, per_row
from epsball_plugins.attacks.bridging import LAYERS

LEVELS = 2**12
"""The input values at which the curve is measured."""
MOST_PROBES = 256
MOVES = 14
"""The lengths that each value may choose from, falling by a constant factor from the longest."""
BISECTIONS = 14
STEPS, RIVALS = 12, 3
GROUP_VALUES = 2**17


class Front(TorchFunctionMode):
    """A lens that gives the gradient at the first layer's input, and keeps that input."""

    seen: Tensor | None = None

    def __call__(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        self._x, self._waiting, self.seen = x, True, None
        with self:
            return model(x.detach())

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        layer = getattr(func, "__name__", "") in LAYERS
        if self._waiting and layer and any(isinstance(arg, nn.Parameter) for arg in args):
            self._waiting, x, given = False, self._x, args[0]
            if given.numel() == x.numel():
                self.seen = given.detach().reshape(x.shape).to(x.dtype)
                args = given + (x - x.detach()).view(given.shape).to(given.dtype), *args[1:]
        return func(*args, **(kwargs or {}))


def behind_front(search: Search, images: Tensor) -> tuple[Tensor, Tensor | None]:
    """The logits, and what the first layer sees of `images`, if there is such a layer."""
    lens, logits, seen = Front(), [], []
    for part in images.split(search.model.batch_size):
        with torch.no_grad():
            logits.append(search.model.through(lens)(part))
        if lens.seen is not None:
            seen.append(lens.seen)
    return torch.cat(logits), torch.cat(seen) if len(seen) == len(logits) else None


class Curve(NamedTuple):
    """What the first layer sees of each level. Each table is (channels, LEVELS), flattened."""

    values: Tensor
    first: Tensor
    """The lowest input that gives the same value."""
    last: Tensor

    def places(self, x: Tensor) -> Tensor:
        """Each value's entry in the tables, for `x` of shape (n, channels, ...)."""
        channel = torch.arange(x.shape[1], device=x.device).view(-1, *[1] * (x.ndim - 2))
        return (x * (LEVELS - 1)).round().long().clamp_(0, LEVELS - 1) + LEVELS * channel


def measure_curve(search: Search) -> Curve | None:
    """The curve, if it is the same at every position and is not a straight line."""
    x = search.x[:1]
    probes = math.ceil(LEVELS / x.shape[2:].numel())
    if x.ndim < 3 or probes > MOST_PROBES or search.model.random:
        return None

    grid = torch.linspace(0, 1, LEVELS, device=x.device, dtype=x.dtype)
    picks = torch.arange(x.numel(), device=x.device).view_as(x) * 2477 % LEVELS
    _, trial = behind_front(search, scattered := grid[picks])
    if trial is None or _straight(scattered, trial):
        return None
    ramp = grid.repeat(2 * probes)[: probes * x.shape[2:].numel()].view(probes, 1, *x.shape[2:])
    _, table = behind_front(search, ramp.expand(-1, x.shape[1], *x.shape[2:]).contiguous())
    assert table is not None
    table = table.transpose(0, 1).flatten(1)[:, :LEVELS]
    changes = table.diff(dim=1) != 0
    starts = grid.where(nn.functional.pad(changes, (1, 0), value=True), 0).cummax(1).values
    ends = grid.where(nn.functional.pad(changes, (0, 1), value=True), 1).flip(1).cummin(1).values
    curve = Curve(table.flatten(), starts.flatten(), ends.flip(1).flatten())
    error = (curve.values[curve.places(scattered)] - trial).abs().mean()
    return curve if error <= 0.01 * trial.std() else None


def _straight(x: Tensor, seen: Tensor) -> bool:
    x, seen = (z[0].flatten(1) - z[0].flatten(1).mean(1, keepdim=True) for z in (x, seen))
    slopes = (x * seen).sum(1, keepdim=True) / x.square().sum(1, keepdim=True)
    return bool((seen - slopes * x).norm() <= 1e-3 * seen.norm())


@dataclass
class Knapsack(StepRule):
    """Each step is the best allowed point for a running mean of the gradients so far."""

    curve: Curve
    mean: Tensor | None = None

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        x, norm, eps, curve = region.x, region.threat.norm, region.threat.eps, self.curve
        gradient = norm.steepest(slope.gradient) if norm == "L2" else slope.gradient
        self.mean = gradient if self.mean is None else self.mean.lerp(gradient, 2 / (number + 2))
        here = curve.values[curve.places(x)]
        tables = curve.values.view(-1, LEVELS)
        rising = (tables[:, -1] >= tables[:, 0]).view(-1, *[1] * (x.ndim - 2))
        up = ((self.mean > 0) == rising)[..., None]
        lengths = min(1, eps) * torch.logspace(0, -2.7, MOVES, device=x.device, dtype=x.dtype)
        places = curve.places(x[..., None] + torch.where(up, lengths, -lengths))
        # No further than it takes to reach that value.
        moves = torch.where(up, curve.first[places], curve.last[places]) - x[..., None]
        gains = ((curve.values[places] - here[..., None]) * self.mean[..., None]).flatten(1, -2)
        moves = moves.flatten(1, -2)
        costs = moves.abs() ** norm.order
        high = (gains / costs.clamp_min(1e-12)).amax((1, 2)).clamp_min(1e-30).log() + 0.1
        low = high - 25

        def bought(price: Tensor) -> Tensor:
            worth, choice = torch.addcmul(gains, costs, per_row(-price.exp(), costs)).max(2)
            return moves.gather(2, choice[..., None])[..., 0] * (worth > 0)

        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            within = norm.measure(bought(middle)) <= eps
            low, high = low.where(within, middle), middle.where(within, high)
        return region.project_(x + bought(high).view_as(x))


def leap(search: Search, curve: Curve, effort: float) -> None:
    """A run towards any break, then one towards each of the likeliest classes."""
    search = search.on(search.model.through(Front()))
    rivals = min(RIVALS, search.goal.ways(search.model.classes))
    group = max(1, GROUP_VALUES // search.x[0].numel())
    for rank in (None, *range(rivals)):
        left = search.remaining()
        for start in range(0, len(left), group):
            part = left[start : start + group]
            part.ascend(_loss(part, rank), part.x, Knapsack(curve), math.ceil(STEPS * effort))


def _loss(search: Search, rank: int | None) -> Loss:
    if rank is None:
        return lambda logits, rows: search.goal[rows].loss(logits)
    classes = search.runners_up(rank + 1)[:, rank]
    return lambda logits, rows: search.goal[rows].lead(logits, classes[rows])
