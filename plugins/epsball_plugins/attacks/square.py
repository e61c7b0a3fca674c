"""The Square attack (Andriushchenko et al. 2020): random search over square windows."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

from epsball import Search, Share, assign, per_row
from epsball_plugins.attacks.random_search import Moves, RandomSearch
from epsball_plugins.attacks.starts import along, as_images, signs

Window = tuple[slice, slice, slice, slice]


@dataclass(frozen=True)
class Square(RandomSearch):
    """Random search over square windows, from scores alone (Andriushchenko et al. 2020).

    `area` is the first window's share of the image. With `rescale`, the windows shrink over
    `queries` as they would over 10,000; AutoAttack turns that off.
    """

    paper = "arxiv.org/abs/1912.00049"
    area: Share = 0.8
    rescale: bool = True

    def moves(self, search: Search) -> Moves:
        return (_LinfMoves if search.threat.norm == "Linf" else _L2Moves)(search)

    def size(self, iteration: int) -> float:
        if self.rescale:
            iteration = iteration * 10_000 // self.queries
        return self.area * self.halved(iteration)


class _Windows(Moves):
    """Holds its points as images."""

    def __init__(self, search: Search) -> None:
        self.search, self.x = search, as_images(search.x)
        self.best = as_images(along(search, self.first_direction().reshape(search.x.shape)))

    @abstractmethod
    def first_direction(self) -> Tensor: ...

    def side(self, size: float) -> int:
        return round(math.sqrt(size * self.x.shape[2:].numel()))

    def keep(self, rows: Tensor) -> None:
        self.x, self.best = self.x[rows], self.best[rows]

    def window(self, side: int, down: float, across: float) -> Window:
        tall, wide = (min(side, size) for size in self.x.shape[2:])
        top = int(down * (self.x.shape[2] - tall + 1))
        left = int(across * (self.x.shape[3] - wide + 1))
        return slice(None), slice(None), slice(top, top + tall), slice(left, left + wide)

    def channel_signs(self) -> Tensor:
        return signs(self.search, *self.x.shape[:2], 1, 1)


class _LinfMoves(_Windows):
    """Changes the best point in place, and undoes the window where that did not help."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        assert search.region.corners is not None
        self.low, self.high = map(as_images, search.region.corners)

    def first_direction(self) -> Tensor:
        n, channels, _, width = self.x.shape
        return signs(self.search, n, channels, 1, width).expand_as(self.x)

    def propose(self, size: float, draw: list[float]) -> Tensor:
        at = self.window(max(self.side(size), 1), *draw[:2])
        self.changed = self.best[at]
        self.before = self.changed.clone()
        up = self.channel_signs().clamp_min_(0)
        torch.lerp(self.low[at], self.high[at], up, out=self.changed)
        return self.best

    def settle(self, improved: Tensor) -> None:
        assign(self.changed, ~improved, self.before)

    def keep(self, rows: Tensor) -> None:
        super().keep(rows)
        self.low, self.high = self.low[rows], self.high[rows]


class _L2Moves(_Windows):
    """Moves the energy of one window, and any unused budget, into a bump in another."""

    def first_direction(self) -> Tensor:
        n, channels, height, width = self.x.shape
        tall = max(height // 5, 1)
        wide = min(tall, width)
        grid = height // tall, width // wide
        tiles = signs(self.search, n, channels, grid[0], 1, grid[1], 1)
        upright = _bump(tall, wide, self.x.device)[:, None]
        turned = _bump(wide, tall, self.x.device).T[:, None]
        bumps = upright.where(signs(self.search, grid[0], 1, grid[1], 1) > 0, turned)
        tiled = (tiles * bumps).flatten(4, 5).flatten(2, 3)
        spare = height % tall, width % wide
        edges = spare[1] // 2, spare[1] - spare[1] // 2, spare[0] // 2, spare[0] - spare[0] // 2
        return torch.nn.functional.pad(tiled, edges)

    def propose(self, size: float, draw: list[float]) -> Tensor:
        side, eps = max(self.side(size), 3) | 1, self.search.threat.eps
        filled, emptied = self.window(side, *draw[:2]), self.window(side, *draw[2:4])
        delta = self.best - self.x
        unused = (eps**2 - self.search.threat.norm.measure(delta) ** 2).clamp_min(0)
        old = delta[filled].clone()
        delta[filled] = 0  # So that an overlap with the other window counts once.
        energy = old.square().sum((2, 3)) + delta[emptied].square().sum((2, 3))
        energy += unused[:, None] / delta.shape[1]
        tall, wide = old.shape[2:]
        turn = draw[4] < 0.5
        bump = _bump(wide, tall, old.device).T if turn else _bump(tall, wide, old.device)
        shape = normalize(old.flatten(2), dim=2) + (bump * self.channel_signs()).flatten(2)
        delta[emptied] = 0
        delta[filled] = (normalize(shape, dim=2) * energy.sqrt()[..., None]).view_as(old)
        scale = eps / self.search.threat.norm.measure(delta).clamp_min(1e-12)
        self.trial = delta.mul_(per_row(scale, delta)).add_(self.x).clamp_(0, 1)
        return self.trial

    def settle(self, improved: Tensor) -> None:
        assign(self.best, improved, self.trial)


@lru_cache(maxsize=64)
def _bump(tall: int, wide: int, device: torch.device) -> Tensor:
    """A unit-norm pattern: a peak in the upper half of the window, and a trough in the lower."""
    upper, lower = _peak(tall // 2, wide, device), _peak(tall - tall // 2, wide, device)
    return _unit(torch.cat([upper, -lower]))


def _peak(tall: int, wide: int, device: torch.device) -> Tensor:
    """Concentric rectangles, the k-th from the centre weighted by 1 / k^2."""
    down, across = ((torch.arange(n, device=device) - n // 2).abs() for n in (tall, wide))
    weights = 1 / torch.arange(1, max(tall, wide) // 2 + 2, device=device) ** 2
    covering = weights.flip(0).cumsum(0).flip(0)
    return _unit(covering[torch.maximum(down[:, None], across)])


def _unit(pattern: Tensor) -> Tensor:
    return pattern / pattern.square().sum().sqrt()
