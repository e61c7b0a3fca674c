"""The walk behind `boundary-walk`.

A walker holds a point in the ball, a normal, and the height of the boundary above the point along
that normal. The height stands in for the score that the model does not give.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from epsball import Search, Watch
from epsball_plugins.attacks.boundary import BISECTIONS, GROUP, error_of, height, turned
from epsball_plugins.attacks.patterns import cell_sides, cell_signs, grid, windows
from epsball_plugins.attacks.starts import as_images

PROBES = 2 * GROUP, 48 * GROUP
"""The fewest and the most in a round. Between these they are a quarter of the dimensions."""
RADII = 0.015, 0.1
"""The limits of a probe's usual size in a pixel, which is otherwise that of the ball."""
RADIUS_FACTORS = 1, 0.3, 0.5, 0.15, 1.5
STEPS, SHORTEST = 3, 0.06
"""Random steps to try in a round, beside none and the whole way, and the least share of that."""
FAR = 300
"""A point this far along the normal projects onto the best point of a linear model."""
ROUND_QUERIES = BISECTIONS * (STEPS + 5) + 2
"""Apart from its probes and windows. One is kept for a break that the referee refuses."""
SHAKE_QUERIES, MOST_SHAKES = GROUP + 2 * BISECTIONS, 8


class Walkers:
    """Each row is a walker, and `owners` says which belong to one example."""

    def __init__(self, search: Search, owners: Tensor, starts: Tensor) -> None:
        self.search, self.watch, self.owners = search, Watch(search, poll=1), owners
        self.point = search.x.flatten(1)
        self.normal = normalize(starts - self.point)
        self.height = (starts - self.point).norm(dim=1, keepdim=True)
        self.pace = torch.full_like(self.height, RADII[0])

    def go(self, width: int, queries: int) -> None:
        """Spends an equal share of an example's `queries` at each width."""
        queries -= width * BISECTIONS
        if queries < 0:
            return
        here = self.point[:, None]
        self.height = height(self._meets, here, self.normal, 0 * self.height, self.height, None)
        number = 0
        for stages in range(width.bit_length(), 0, -1):
            self._narrow(width)
            left = queries // stages // width
            while len(self.point) and left >= ROUND_QUERIES + GROUP:
                spent = self._round(number, left)
                left, queries, number = left - spent, queries - width * spent, number + 1
            width //= 2
        self.watch.finish()

    def _round(self, number: int, left: int) -> int:
        """Returns the queries that each walker spent, of those `left`."""
        cells = cell_sides(self.search)
        cell = cells[number % len(cells)]
        count = min(max(grid(self.search, cell).numel() // 4, PROBES[0]), PROBES[1])
        count = min(count, left - ROUND_QUERIES) // GROUP * GROUP
        spent = count + ROUND_QUERIES
        rate = self._step(self._measure(cell_signs(self.search, count, cell), number)) / spent
        if self.search.threat.norm == "Linf":
            for _ in range(min(MOST_SHAKES, (left - spent) // SHAKE_QUERIES)):
                spent += SHAKE_QUERIES
                if self._shake() / SHAKE_QUERIES < rate:
                    break
        point = self.point.view_as(self.watch.x)
        going = self.watch.see(point, self.search.model(point, self.watch.rows))
        if going is not None:
            self._keep(going)
        return spent

    def _meets(self, points: Tensor) -> Tensor:
        rows = self.watch.rows.repeat_interleave(points.shape[1])
        images = points.clamp_(0, 1).view(-1, *self.search.x.shape[1:])
        return self.search.goal[rows].met(self.search.model(images, rows)).view(points.shape[:2])

    def _measure(self, probes: Tensor, number: int) -> Tensor:
        """A better normal, from probes around the boundary above each point."""
        threat, values = self.search.threat, probes.shape[1]
        order = threat.norm.order
        usual = (threat.eps if order >= 2 else threat.eps**0.5) / values ** (1 / max(order, 2))
        radius = min(max(usual, RADII[0]), RADII[1]) * RADIUS_FACTORS[number % len(RADIUS_FACTORS)]
        spread = radius * self._weights() if number % 4 else torch.full_like(self.point, radius)
        reach = spread.clamp_max_(0.3).norm(dim=1, keepdim=True)
        # The centre leaves room for the probes within the box.
        limits = self.height / 2 - reach, 1.5 * self.height + reach
        lift = height(self._meets, self.point[:, None], self.normal, *limits, spread)
        centre = self.point.addcmul(lift, self.normal).clamp_(spread, 1 - spread)
        self.pace.mul_(1.5).clamp_(radius / 100, radius)
        aside = error_of(self._meets, centre, self.normal, probes, spread, self.pace)
        return turned(self._meets, centre, self.normal, aside, reach / 4)

    def _weights(self) -> Tensor:
        """Larger where the normal has been large so far, with a mean square of one."""
        normal = as_images(self.normal.view_as(self.watch.x))
        local = avg_pool2d(normal.square().mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
        local = local.expand_as(normal).flatten(1)
        return (0.9 * local / local.mean(1, keepdim=True) + 0.1).sqrt()

    def _step(self, normal: Tensor) -> float:
        """Moves each point along `normal`, by the step that leaves the boundary nearest."""
        x, threat = self.watch.x, self.search.threat

        def allowed(points: Tensor) -> Tensor:
            return threat.project(x, points.view_as(x)).flatten(1)

        far = FAR * (1 if threat.norm.order < 2 else threat.eps * normal.shape[1] ** 0.5)
        best = allowed(x.flatten(1) + far * normal)
        length = (best - x.flatten(1)).norm(dim=1, keepdim=True)
        draws = length.new_empty(STEPS, *length.shape).uniform_(generator=self.search.generator)
        sizes = [length * SHORTEST * 4 ** (draw + rank) for rank, draw in enumerate(draws)]
        trials = [best, *(allowed(self.point + size * normal) for size in sizes), self.point]
        return self._choose(trials, normal, 1.5 * self.height + 0.02 * length)

    def _shake(self) -> float:
        """Sends random windows to a face of the Linf ball, which wakes units that are just off."""
        x, eps = self.watch.x.flatten(1), self.search.threat.eps
        low, high = (x - eps).clamp_min_(0)[:, None], (x + eps).clamp_max_(1)[:, None]
        here = self.point[:, None]
        moves = (here + windows(self.search, GROUP)).clamp_(low, high).sub_(here)
        paid = self._meets(moves + (here + (0.99 * self.height * self.normal)[:, None])).to(x.dtype)
        one = moves.take_along_dim(paid.argmax(1)[:, None, None], 1)
        trials = [(here + move).clamp_(low, high)[:, 0] for move in (one, paid[:, None] @ moves)]
        return self._choose(trials, self.normal, self.height)

    def _choose(self, trials: list[Tensor], normal: Tensor, limit: Tensor) -> float:
        """Takes `normal` and the trial nearest the boundary, if that is nearer than `limit`.

        Returns the share of their height that the walkers lost, on average.
        """
        points, limits = torch.stack(trials, 1), limit.expand(-1, len(trials))
        lowest, which = height(self._meets, points, normal, 0 * limits, limits, None).min(1, True)
        found = lowest < limit
        self.point = points.take_along_dim(which[..., None], 1)[:, 0].where(found, self.point)
        self.normal = normal.where(found, self.normal)
        before, self.height = self.height, lowest.where(found, self.height)
        return float((1 - self.height / before).nanmean())

    def _narrow(self, width: int) -> None:
        """Keeps each example's `width` walkers that are nearest to the boundary."""
        place = self.height[:, 0].argsort(stable=True).argsort()
        ahead = (self.owners[:, None] == self.owners) & (place[:, None] > place)
        kept = (ahead.sum(1) < width).nonzero()[:, 0]
        self.watch.keep(kept)
        self._keep(kept)

    def _keep(self, rows: Tensor) -> None:
        for name in ("owners", "point", "normal", "height", "pace"):
            setattr(self, name, getattr(self, name)[rows])
