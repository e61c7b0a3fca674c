"""What the search knows about each pair of an example and a class that would break it."""

import torch
from torch import Tensor

from epsball import Search, Watch, assign, lowest_of_each

RETRY_PENALTY = 0.15
IDLE_PENALTY = 0.3
"""Added to the penalty of a pair whose last run brought it no nearer."""
PROGRESS = 0.1
"""The share of its margin that a run must remove to have paid."""


class Recorder(Watch):
    """Also keeps each row's best iterate for its own target, or for any class without one."""

    def __init__(self, search: Search, targets: Tensor | None = None) -> None:
        super().__init__(search)
        self.targets, self.point, self.logits = targets, search.x.clone(), search.logits.clone()
        self.lowest = torch.full_like(self.logits[:, 0], torch.inf)

    def see(self, point: Tensor, logits: Tensor) -> Tensor | None:
        if self.targets is None:
            margin = self.goal.margin(logits)
        else:
            margin = -self.goal.lead(logits, self.targets)
        better = margin < self.lowest
        assign(self.point, better, point)
        self.logits = logits.where(better[:, None], self.logits)
        self.lowest = margin.where(better, self.lowest)
        return super().see(point, logits)

    def keep(self, positions: Tensor) -> None:
        super().keep(positions)
        self.point, self.logits = self.point[positions], self.logits[positions]
        self.lowest = self.lowest[positions]
        self.targets = None if self.targets is None else self.targets[positions]


class Pairs:
    """Each pair's lowest margin and the point that gave it. Tensors are (examples, classes)."""

    def __init__(self, search: Search, clean_logits: Tensor) -> None:
        self.search, self.clean_logits = search, clean_logits
        self._useless = search.goal.margins(torch.zeros_like(clean_logits)) == torch.inf
        self.clean = search.goal.margins(clean_logits).nan_to_num(0, 0, 0)
        self.lowest = self.clean.masked_fill(self._useless, torch.inf)
        self.penalty = torch.ones_like(self.clean)
        self.restarted = torch.zeros_like(self._useless)
        rows = torch.arange(len(search), device=search.x.device)
        # One point is often the best for several classes, so pairs hold places in a pool.
        self._pool, self._filled = search.x, len(search)
        self._places = rows[:, None].repeat(1, self.clean.shape[1])

    def point(self, examples: Tensor, targets: Tensor) -> Tensor:
        return self._pool[self._places[examples, targets]]

    def learn(self, examples: Tensor, points: Tensor, logits: Tensor) -> None:
        """Lets every class of each example profit from a point, whichever it was made for."""
        margins = self.search.goal[examples].margins(logits).to(self.lowest.dtype)
        rows, classes = (margins < self.lowest[examples]).nonzero().T
        kept = lowest_of_each(examples[rows] * margins.shape[1] + classes, margins[rows, classes])
        rows, classes = rows[kept], classes[kept]
        self.lowest[examples[rows], classes] = margins[rows, classes]
        used, places = rows.unique(return_inverse=True)
        self._places[examples[rows], classes] = self._filled + places
        self._add_to_pool(points[used])

    def learn_from(self, examples: Tensor, targets: Tensor, recorder: Recorder) -> int:
        """Takes in a finished run. Returns for how many of its pairs it paid."""
        before = self.lowest[examples, targets]
        self.learn(examples[recorder.rows], recorder.point, recorder.logits)
        nearer = self.lowest[examples, targets] < before - PROGRESS * before.abs()
        paid = nearer | ~self.search.open[examples]
        self.penalty[examples, targets] += RETRY_PENALTY + IDLE_PENALTY * ~paid
        return int(paid.sum())

    def forget(self, examples: Tensor) -> None:
        """For examples whose budget has shrunk, so that their points are outside it."""
        self.lowest[examples] = self.clean[examples].masked_fill(self._useless[examples], torch.inf)
        self.restarted[examples] = False
        self.penalty[examples], self._places[examples] = 1, examples[:, None]

    def gain(self) -> Tensor:
        """How much each pair's margin has fallen."""
        return (self.clean - self.lowest).clamp_min(0)

    def gaps(self) -> Tensor:
        """Margin left over margin gained. It has no units, so one schedule serves every model."""
        gain = self.gain()
        # A pair that has had little attention is credited with part of its example's best gain.
        reach = (gain + gain.amax(1, keepdim=True)) / 2 + 1e-3 * self.clean.abs()
        gaps = (self.lowest / reach).nan_to_num(0, torch.inf)
        return gaps.masked_fill_(self._useless | ~self.search.open[:, None], torch.inf)

    def most_promising(self, count: int) -> tuple[Tensor, Tensor]:
        """The examples and the targets of up to `count` open pairs."""
        gaps = self.gaps()
        # A random model's lowest margin can be negative by luck.
        return _lowest((gaps.clamp_min(0) + 0.01) * self.penalty, count)

    def neglected(self, gap: float, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` open pairs nearer than `gap` that have had no random start."""
        gaps = self.gaps()
        return _lowest(gaps.masked_fill_(self.restarted | (gaps >= gap), torch.inf), count)

    def _add_to_pool(self, points: Tensor) -> None:
        start, self._filled = self._filled, self._filled + len(points)
        if self._filled > len(self._pool):
            # The spare room costs nothing on a CPU until it is written.
            larger = points.new_empty(3 * self._filled, *points.shape[1:])
            larger[:start] = self._pool[:start]
            self._pool = larger
        self._pool[start : self._filled] = points


def _lowest(costs: Tensor, count: int) -> tuple[Tensor, Tensor]:
    lowest, places = costs.flatten().topk(min(count, costs.numel()), largest=False)
    places = places[lowest < torch.inf]
    return places // costs.shape[1], places % costs.shape[1]
