"""Fast Adaptive Boundary (Croce and Hein 2020): projections onto a linearised boundary."""

from dataclasses import dataclass

from torch import Tensor

from epsball import GOALS, Attack, Count, Search
from epsball_plugins.attacks.planes import nearest_plane, shortest_move
from epsball_plugins.attacks.starts import on_sphere

OVERSHOOT = 1.05
MOST_BIAS = 0.1
"""The largest weight of the projection from the clean image."""
STEP_BACK = 0.9


def _walk(search: Search, point: Tensor, rivals: Tensor, steps: int) -> None:
    norm, watch = search.threat.norm, search.watch()
    shape, x = point.shape[1:], search.x.flatten(1)
    for _ in range(steps):
        normal, height = nearest_plane(search, point, watch.goal, rivals)
        here = point.flatten(1)
        move = shortest_move(here, normal, height, norm)
        from_clean = shortest_move(x, normal, height + (x - here).mul_(normal).sum(1), norm)
        near, far = (norm.measure(m).clamp_min(1e-8) for m in (move, from_clean))
        bias = (near / (near + far)).clamp_max(MOST_BIAS)[:, None]
        here = move.mul_(OVERSHOOT).add_(here)
        here = here.lerp_(from_clean.mul_(OVERSHOOT).add_(x), bias).clamp_(0, 1)
        logits = search.model(here.view(-1, *shape))
        crossed = watch.goal.met(logits)
        going = watch.see(here.view(-1, *shape), logits)
        here.lerp_(x, (1 - STEP_BACK) * crossed.to(here.dtype)[:, None])
        if going is not None:
            here, x, rivals = here[going], x[going], rivals[going]
            if not len(going):
                return
        point = here.view(-1, *shape)
    watch.finish()


@dataclass(frozen=True)
class FAB(Attack):
    """Minimum-norm steps to the nearest linearised class boundary (Croce and Hein 2020).

    It takes a gradient for each of the `targets` likeliest wrong classes, by default for all.
    """

    norms = "Linf", "L2", "L1"
    goals = GOALS
    minimum_norm = True
    paper = "arxiv.org/abs/1907.02044"
    steps: Count = 100
    restarts: Count = 1
    targets: Count | None = None

    def groups(self, count: int) -> list[slice]:
        """Which of the ranked wrong classes each run considers."""
        return [slice(count)]

    def run(self, search: Search) -> None:
        count = self._count(search.goal.ways(search.model.classes))
        for group in self.groups(count):
            for restart in range(self.restarts):
                if left := search.remaining():
                    start = on_sphere(left, 0.5) if restart else left.x
                    _walk(left, start, left.runners_up(count)[:, group], self.steps)

    def expected_passes(self, classes: int) -> float:
        count = self._count(classes - 1)
        return self.steps * self.restarts * (2 * len(self.groups(count)) + count)

    def _count(self, ways: int) -> int:
        return min(self.targets or ways, ways)


@dataclass(frozen=True)
class FABTargeted(FAB):
    """FAB towards each of the likeliest wrong classes in turn (Croce and Hein 2020)."""

    targets: Count | None = 9

    def groups(self, count: int) -> list[slice]:
        return [slice(rank, rank + 1) for rank in range(count)]
