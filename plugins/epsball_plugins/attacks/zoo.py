"""ZOO (Chen et al. 2017): C&W from scores alone, by finite differences on random coordinates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import Count, Positive, Search
from epsball_plugins.attacks.penalty import Penalised, Round
from epsball_plugins.attacks.steps import BETAS, PROBE_VALUES


@dataclass(frozen=True)
class ZerothOrder(Penalised):
    """C&W with gradients measured from scores, a few coordinates a step (Chen et al. 2017).

    `probe` is the half-width of a difference. The paper's 0.0001 drowns in float32 rounding.
    """

    access = "scores"
    paper = "arxiv.org/abs/1708.03999"
    steps: Count = 100
    rounds: Count = 5
    c: Positive = 0.01
    coordinates: Count = 128
    probe: Positive = 0.005

    def first_c(self, search: Search) -> float:
        return self.c

    def minimise(self, search: Search, watch: Round) -> None:
        shape, point = search.x.shape[1:], search.x.flatten(1).clone()
        # Each coordinate has Adam's two moments and its own count of steps.
        state = point.new_zeros(3, *point.shape)
        for number in range(self.steps + 1):
            images = point.view(-1, *shape)
            going = watch.see(images, search.model(images, watch.rows))
            if going is not None:
                point, state = point[going], state[:, going]
            if number == self.steps or not len(point):
                break
            order = torch.randperm(point.shape[1], generator=search.generator, device=point.device)
            chosen = order[: self.coordinates]
            gradient = 2 * (point[:, chosen] - watch.x.flatten(1)[:, chosen])
            # Beyond the boundary the hinge is flat, and there is nothing to measure.
            group = PROBE_VALUES // (2 * len(chosen) * point.shape[1]) + 1
            for rows in (~watch.broken).nonzero()[:, 0].split(group):
                if len(rows):
                    slopes = self._slopes(watch, rows, point[rows], chosen)
                    gradient[rows] += watch.c[rows, None] * slopes
            mean, square, count = moments = state[:, :, chosen]
            mean.lerp_(gradient, 1 - BETAS[0])
            square.lerp_(gradient.square(), 1 - BETAS[1])
            count += 1
            state[:, :, chosen] = moments
            spread = (square / (1 - BETAS[1] ** count)).sqrt_().add_(1e-8)
            move = mean / (1 - BETAS[0] ** count) / spread
            point[:, chosen] = (point[:, chosen] - self.step_size * move).clamp_(0, 1)
        watch.finish()

    def query_budget(self) -> int:
        return self.rounds * (self.steps * (2 * self.coordinates + 1) + 1)

    def expected_passes(self, classes: int) -> float:
        return self.query_budget()

    def _slopes(self, watch: Round, rows: Tensor, point: Tensor, chosen: Tensor) -> Tensor:
        """The margin's slope along each chosen coordinate, from two probes inside the box."""
        here = point[:, chosen]
        ends = torch.stack([here + self.probe, here - self.probe], 1).clamp_(0, 1)
        probes = point[:, None, None].repeat(1, 2, len(chosen), 1)
        probes.scatter_(3, chosen[:, None].expand(*ends.shape, 1), ends[..., None])
        owners = rows.repeat_interleave(2 * len(chosen))
        logits = watch.search.model(probes.view(-1, *watch.x.shape[1:]), watch.rows[owners])
        margins = watch.goal[owners].margin(logits).view_as(ends).clamp(-1e10, 1e10)
        return (margins.diff(dim=1) / ends.diff(dim=1))[:, 0].to(point.dtype)
