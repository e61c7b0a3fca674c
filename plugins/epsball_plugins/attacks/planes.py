"""Linearised class boundaries, and the shortest way to them inside the box."""

import torch
from torch import Tensor

from epsball import Goal, Norm, Pull, Search, assign, fill_level, sort_rows_

RIVALS = 9
JUST_ACROSS = 1.005


def nearest_plane(search: Search, point: Tensor, goal: Goal, rivals: Tensor) -> tuple[Tensor, ...]:
    """The normal and the height of the nearest linearised boundary with any of `rivals`."""

    def use(logits: Tensor, pull: Pull, rows: slice) -> tuple[Tensor, ...]:
        count, wanted = rivals.shape[1], goal[rows]
        for column in range(count):
            gap = wanted.lead(logits, rivals[rows, column])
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


def shortest_move(point: Tensor, normal: Tensor, height: Tensor, norm: Norm) -> Tensor:
    """The shortest `move` inside the box with `height + normal . move = 0`, all as flat rows.

    Where the plane is out of reach, the move uses all the room that there is.
    """
    downhill = normal * -height.sign()[:, None]
    heading = downhill.sign()
    # 1 - point for a rise, and point for a fall.
    room = heading.clamp_min(0).addcmul_(heading, point, value=-1)
    pull = downhill.abs_()
    if norm == "L1":
        return _steepest_first(pull, room, height.abs()).mul_(heading)
    if norm == "Linf":
        level = fill_level(pull, room, height.abs())
        return room.clamp_max_(level[:, None]).mul_(heading)
    level = fill_level(pull * pull, room / pull.clamp_min(1e-20), height.abs())
    return room.clamp_max_(pull.mul_(level[:, None])).mul_(heading)


def across_boundary(search: Search) -> Tensor:
    """Just beyond the nearest linearised boundary, which need not be the likeliest class's."""
    normal, height = nearest_plane(search, search.x, search.goal, search.runners_up(RIVALS))
    move = shortest_move(search.x.flatten(1), normal, height * JUST_ACROSS, search.threat.norm)
    return move.view_as(search.x).add_(search.x).clamp_(0, 1)


def _steepest_first(pull: Tensor, room: Tensor, height: Tensor) -> Tensor:
    """Uses up the room of one coordinate after another, by falling `pull`."""
    # A float's bits sort as it does. With its index beneath them, a sort of values will do.
    places = torch.arange(pull.shape[1], device=pull.device)
    keys = pull.float().view(torch.int32).long().mul_(-(2**32)).add_(places)
    order = sort_rows_(keys).bitwise_and_(2**32 - 1)
    gains = (pull * room).gather(1, order)
    left = height[:, None] - (gains.cumsum(1) - gains)
    wanted = torch.empty_like(room).scatter_(1, order, left).clamp_min_(0)
    return room.clamp_max_(wanted.div_(pull.clamp_min(1e-20)))
