"""The Square attack (Andriushchenko et al. 2020): random search over square windows."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

from epsball import GOALS, Attack, Count, Search, Share, Watch, assign, per_row
from epsball_plugins.attacks.starts import along, as_images, signs

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""The window's area halves after each of these iterations."""

Window = tuple[slice, slice, slice, slice]


@dataclass(frozen=True)
class Square(Attack):
    """Random search over square windows, from scores alone (Andriushchenko et al. 2020).

    `area` is the first window's share of the image. With `rescale`, the windows shrink over
    `queries` as they would over 10,000; AutoAttack turns that off.
    """

    goals = GOALS
    access = "scores"
    paper = "arxiv.org/abs/1912.00049"
    queries: Count = 5000
    area: Share = 0.8
    rescale: bool = True

    def run(self, search: Search) -> None:
        self.run_watched(search, search.watch())

    @torch.no_grad()
    def run_watched(self, search: Search, watch: Watch) -> None:
        moves = (_LinfMoves if search.threat.norm == "Linf" else _L2Moves)(search)
        shape, pixels = search.x.shape[1:], moves.best.shape[2:].numel()
        # The batch shares its windows, so that a query touches one slice of it.
        draws = search.x.new_empty(self.queries, 5).uniform_(generator=search.generator).tolist()
        lowest = search.x.new_full((len(search),), torch.inf)
        targeted = search.goal.name == "targeted"
        for number, draw in enumerate(draws):
            side = round(math.sqrt(self._area(number - 1) * pixels))
            trial = (moves.propose(side, draw) if number else moves.best).view(-1, *shape)
            logits = search.model(trial, watch.rows)
            margin = -watch.goal.loss(logits) if targeted else watch.goal.margin(logits)
            going = watch.see(trial, logits)
            if number:
                moves.settle(margin < lowest)
            lowest = torch.minimum(lowest, margin)
            if going is not None:
                if not len(going):
                    return
                lowest = lowest[going]
                moves.keep(going)
        watch.finish()

    def query_budget(self) -> int:
        return self.queries

    def _area(self, iteration: int) -> float:
        if self.rescale:
            iteration = iteration * 10_000 // self.queries
        return self.area * 0.5 ** bisect_left(HALVINGS, iteration)


class _Moves(ABC):
    """The best point so far and the trial made from it, as images."""

    def __init__(self, search: Search) -> None:
        self.search, self.x = search, as_images(search.x)
        self.best = as_images(along(search, self.first_direction().reshape(search.x.shape)))

    @abstractmethod
    def first_direction(self) -> Tensor: ...

    @abstractmethod
    def propose(self, side: int, draw: list[float]) -> Tensor:
        """A trial with a window of about `side`, placed by five uniform numbers."""

    @abstractmethod
    def settle(self, improved: Tensor) -> None:
        """Keeps the trial in the rows where it did better."""

    def keep(self, rows: Tensor) -> None:
        self.x, self.best = self.x[rows], self.best[rows]

    def window(self, side: int, down: float, across: float) -> Window:
        tall, wide = (min(side, size) for size in self.x.shape[2:])
        top = int(down * (self.x.shape[2] - tall + 1))
        left = int(across * (self.x.shape[3] - wide + 1))
        return slice(None), slice(None), slice(top, top + tall), slice(left, left + wide)

    def channel_signs(self) -> Tensor:
        return signs(self.search, *self.x.shape[:2], 1, 1)


class _LinfMoves(_Moves):
    """Changes the best point in place, and undoes the window where that did not help."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        assert search.region.corners is not None
        self.low, self.high = map(as_images, search.region.corners)

    def first_direction(self) -> Tensor:
        n, channels, _, width = self.x.shape
        return signs(self.search, n, channels, 1, width).expand_as(self.x)

    def propose(self, side: int, draw: list[float]) -> Tensor:
        at = self.window(max(side, 1), *draw[:2])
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


class _L2Moves(_Moves):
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

    def propose(self, side: int, draw: list[float]) -> Tensor:
        side, eps = max(side, 3) | 1, self.search.threat.eps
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
