"""Fast Adaptive Boundary (Croce and Hein 2020): projections onto a linearised boundary."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from epsball import Attack, Count, Norm, Pull, Search, assign, fill_level
from epsball_plugins.attacks.losses import margin_to
from epsball_plugins.attacks.starts import on_sphere

OVERSHOOT = 1.05
MOST_BIAS = 0.1
"""The largest weight of the projection from the clean image."""
STEP_BACK = 0.9


def shortest_move(point: Tensor, normal: Tensor, height: Tensor, norm: Norm) -> Tensor:
    """The shortest `move` inside the box with `height + normal . move = 0`, all as flat rows.

    Where the plane is out of reach, the move uses all the room that there is.
    """
    downhill = normal * -height.sign()[:, None]
    heading = downhill.sign()
    # 1 - point for a rise, and point for a fall.
    room = heading.clamp_min(0).addcmul_(heading, point, value=-1)
    pull = downhill.abs_()
    if norm == "Linf":
        level = fill_level(pull, room, height.abs())
        return room.clamp_max_(level[:, None]).mul_(heading)
    level = fill_level(pull * pull, room / pull.clamp_min(1e-20), height.abs())
    return room.clamp_max_(pull.mul_(level[:, None])).mul_(heading)


def _nearest_plane(search: Search, point: Tensor, y: Tensor, rivals: Tensor) -> tuple[Tensor, ...]:
    """The normal and the height of the nearest linearised boundary with any of `rivals`."""

    def use(logits: Tensor, pull: Pull, rows: slice) -> tuple[Tensor, ...]:
        count = rivals.shape[1]
        for column in range(count):
            gap = margin_to(logits, y[rows], rivals[rows, column])
            gradient = pull(gap, again=column + 1 < count).flatten(1)
            # Scaling to a unit dual norm makes the height a distance, and tames the squares in L2.
            steepness = search.threat.norm.dual(gradient).clamp_min(1e-30)
            gradient /= steepness[:, None]
            distance = (gap.detach() / steepness).nan_to_num(0).to(gradient.dtype)
            if column == 0:
                normal, height = gradient, distance
            else:
                nearer = distance.abs() < height.abs()
                normal, height = assign(normal, nearer, gradient), distance.where(nearer, height)
        return normal, height.clamp(-1e10, 1e10)

    return search.model.differentiate(point, use)


def _walk(search: Search, point: Tensor, rivals: Tensor, steps: int) -> None:
    norm, watch = search.threat.norm, search.watch()
    shape, x = point.shape[1:], search.x.flatten(1)
    for _ in range(steps):
        normal, height = _nearest_plane(search, point, watch.goal.labels, rivals)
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

    minimum_norm: ClassVar[bool] = True
    steps: Count = 100
    restarts: Count = 1
    targets: Count | None = None

    def groups(self, count: int) -> list[slice]:
        """Which of the ranked wrong classes each run considers."""
        return [slice(count)]

    def run(self, search: Search) -> None:
        count = self._count(search.model.classes)
        for group in self.groups(count):
            for restart in range(self.restarts):
                if left := search.remaining():
                    start = on_sphere(left, 0.5) if restart else left.x
                    _walk(left, start, left.runners_up(count)[:, group], self.steps)

    def expected_passes(self, classes: int) -> float:
        count = self._count(classes)
        return self.steps * self.restarts * (2 * len(self.groups(count)) + count)

    def _count(self, classes: int) -> int:
        return min(self.targets or classes, classes - 1)


@dataclass(frozen=True)
class FABTargeted(FAB):
    """FAB towards each of the likeliest wrong classes in turn (Croce and Hein 2020)."""

    targets: Count | None = 9

    def groups(self, count: int) -> list[slice]:
        return [slice(rank, rank + 1) for rank in range(count)]
