"""HopSkipJump (Chen, Jordan and Wainwright 2020): a walk along the boundary, from labels alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import GOALS, Attack, Count, Preparation, Search, Watch, per_row
from epsball_plugins.attacks.starts import GUIDES, blocks
from epsball_plugins.attacks.steps import PROBE_VALUES

START_TRIES = 100
PROBE_RADIUS = 0.01
"""As a share of the distance. The paper's 1 / dimensions drowns in float32 rounding."""
HALVINGS = 8
CLEAR = 1.001
"""Labels show no margin, so a candidate lies this much further out than the boundary."""


@dataclass(frozen=True)
class HopSkipJump(Attack):
    """Walks the boundary towards the image, from labels alone (Chen et al. 2020).

    Step t estimates the boundary's normal from `probes` times the root of t queries.
    """

    goals = GOALS
    access = "labels"
    minimum_norm = True
    paper = "arxiv.org/abs/1904.02144"
    queries: Count = 10_000
    probes: Count = 100

    def prepare(self, preparation: Preparation) -> Attack:
        if not preparation.targeted:
            return self
        return _Guided(self.queries, self.probes, preparation.examples(GUIDES))

    def run(self, search: Search) -> None:
        start, found, spent = self._start(search)
        if not found.all():
            search.flag("no-start", "hopskipjump found no input to start from for some examples")
        if found.any():
            _Walk(search[found], start[found], self.queries - spent).go(self.probes)

    def query_budget(self) -> int:
        return self.queries

    def guess(self, search: Search, number: int) -> Tensor:
        """Inputs that may meet the goal: noise at first, and then others in turn."""
        if number % 4 == 0:
            return torch.empty_like(search.x).uniform_(generator=search.generator)
        if number % 4 == 1:
            return search.x.roll(number // 4 + 1, 0)
        return blocks(search, 1 + number // 2 % 8).clamp_min_(0)

    def _start(self, search: Search) -> tuple[Tensor, Tensor, int]:
        start, found, spent = search.x.clone(), torch.zeros_like(search.open), 0
        while not found.all() and spent < min(START_TRIES, self.queries // 2):
            rows = (~found).nonzero()[:, 0]
            start[rows] = self.guess(search, spent)[rows]
            found[rows] = search.goal[rows].met(search.model(start[rows], rows))
            spent += 1
        return start, found, spent


@dataclass(frozen=True)
class _Guided(HopSkipJump):
    guides: tuple[Tensor, ...] = ()

    def guess(self, search: Search, number: int) -> Tensor:
        images, labels = self.guides
        chances = search.x.new_empty(len(search), len(labels)).uniform_(generator=search.generator)
        return images[(chances + (labels == search.runners_up(1))).argmax(1)]


class _Walk:
    """`point` always meets the goal. `left` counts down the queries of the busiest row."""

    def __init__(self, search: Search, start: Tensor, queries: int) -> None:
        self.search, self.watch, self.norm = search, Watch(search, poll=1), search.threat.norm
        self.point, self.left = start, queries

    def go(self, probes: int) -> None:
        # Near enough to the boundary that probes fall on both sides of it.
        bisections = math.ceil(math.log2(4 * self.point[0].numel() ** 0.5 / PROBE_RADIUS))
        number = 0
        while self.left > 0:
            self._bisect(min(bisections, self.left - 1))
            number += 1
            count = min(int(probes * number**0.5), self.left - HALVINGS - bisections - 2)
            if not self._show() or count < 2:
                break
            self._hop(self.norm.steepest(self._normal(count)), number)
        self.watch.finish()

    def _meets(self, points: Tensor, positions: Tensor) -> Tensor:
        logits = self.search.model(points, self.watch.rows[positions])
        return self.watch.goal[positions].met(logits)

    def _bisect(self, steps: int) -> None:
        x, watch = self.watch.x, self.watch
        high = self.norm.measure(self.point - x)
        width = high
        for _ in range(steps):
            width = width / 2
            middle = self.norm.confine(x, self.point, high - width)
            high = high - width * watch.goal.met(self.search.model(middle, watch.rows))
        self.point, self.left = self.norm.confine(x, self.point, high), self.left - steps

    def _show(self) -> bool:
        """Offers the point as a candidate, and says whether any rows go on."""
        candidate = self.watch.x.lerp(self.point, CLEAR).clamp_(0, 1)
        going = self.watch.see(candidate, self.search.model(candidate, self.watch.rows))
        self.point, self.left = self.point if going is None else self.point[going], self.left - 1
        return len(self.point) > 0

    def _normal(self, count: int) -> Tensor:
        """The mean of random offsets, each signed by its side of the boundary."""
        point, shape = self.point.flatten(1), self.point.shape[1:]
        radius = PROBE_RADIUS * (point - self.watch.x.flatten(1)).norm(dim=1)
        # The examples share their offsets, which cost as much to draw as a small model to run.
        offsets = point.new_empty(count, point.shape[1]).normal_(generator=self.search.generator)
        offsets /= point.shape[1] ** 0.5
        normals, positions = [], torch.arange(len(point), device=point.device)
        for rows in positions.split(PROBE_VALUES // offsets.numel() + 1):
            centre = point[rows, None]
            probes = centre.addcmul(radius[rows, None, None], offsets).clamp_(0, 1)
            met = self._meets(probes.view(-1, *shape), rows.repeat_interleave(count))
            sides = met.view(-1, 1, count).to(point.dtype) * 2 - 1
            mean = sides.mean(2, keepdim=True)
            normals.append((sides - mean * (mean.abs() < 1)) @ probes.sub_(centre))
        self.left -= count
        return torch.cat(normals).view_as(self.point)

    def _hop(self, direction: Tensor, number: int) -> None:
        """Steps away from the boundary, halving the step until it lands on the right side."""
        size = self.norm.measure(self.point - self.watch.x) / number**0.5
        move = direction.mul_(per_row(size, direction))
        positions = torch.arange(len(move), device=move.device)
        for halving in range(HALVINGS):
            trial = self.point[positions].add_(move[positions], alpha=0.5**halving).clamp_(0, 1)
            met = self._meets(trial, positions)
            self.point[positions[met]] = trial[met]
            positions, self.left = positions[~met], self.left - 1
            if not len(positions):
                break
