"""Measures a decision boundary from labels alone: where it lies, and which way it faces.

Points are flat, and `normal` is a unit vector for each row that points across the boundary.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

BISECTIONS = 10
ANGLES = -0.2, 1.55
"""In radians: the least and the most that one measurement may turn a normal."""
GROUP = 16
"""Probes between two corrections of their distance from the boundary."""

Meets = Callable[[Tensor], Tensor]
"""Says which of some points, of shape (rows, points, values), meet the goal. It clamps them."""


def height(
    meets: Meets, points: Tensor, normal: Tensor, low: Tensor, high: Tensor, wall: Tensor | None
) -> Tensor:
    """How far along `normal` each point is from the boundary, or `high` if that is further.

    The way there keeps `wall` away from the walls of the box.
    """

    def across(lengths: Tensor) -> Tensor:
        moved = torch.addcmul(points, lengths[..., None], normal[:, None])
        return meets(moved if wall is None else moved.clamp_(wall[:, None], 1 - wall[:, None]))

    return _bisect(across, low, high)


def error_of(
    meets: Meets, centre: Tensor, normal: Tensor, probes: Tensor, spread: Tensor, pace: Tensor
) -> Tensor:
    """The direction in which `normal` is wrong at `centre`, from `probes` scaled by `spread`.

    The probes are laid in the estimated plane, so that their sides tell only what is not yet
    known. The error then falls exponentially with their number, where free probes give its root.
    Curvature lifts them all to one side, so they are moved back in steps of `pace`, which adapts.
    """
    total, shift = torch.zeros_like(normal), torch.zeros_like(pace)
    last = shift
    for group in probes.split(GROUP):
        lift = shift - (spread * normal) @ group.T
        points = torch.addcmul(centre[:, None], spread[:, None], group)
        sides = meets(points.addcmul_(lift[..., None], normal[:, None])).to(normal.dtype) * 2 - 1
        mean = sides.mean(1, keepdim=True)
        total.addmm_(sides - mean, group)
        pace *= torch.where(mean * last < 0, 0.6, torch.where(mean * last > 0.2, 2, 1))
        shift, last = shift - pace * mean, mean
    total *= spread
    return normalize(total - (total * normal).sum(1, keepdim=True) * normal)


def turned(meets: Meets, centre: Tensor, normal: Tensor, aside: Tensor, reach: Tensor) -> Tensor:
    """`normal`, turned towards `aside` as far as the boundary tilts within `reach` of `centre`."""
    ways = centre.new_tensor([1, -1])

    def beyond(angles: Tensor) -> Tensor:
        moves = angles.cos()[..., None] * aside[:, None] - angles.sin()[..., None] * normal[:, None]
        return meets(centre[:, None].addcmul((reach * ways)[..., None], moves)) == (ways < 0)

    # Curvature tilts the two sides in opposite ways, so it leaves their mean alone.
    low, high = (centre.new_full((len(centre), 2), angle) for angle in ANGLES)
    angle = _bisect(beyond, low, high).mean(1, keepdim=True)
    return normalize(normal * angle.cos() + aside * angle.sin())


def _bisect(holds: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        held = holds(middle)
        low, high = low.where(held, middle), middle.where(held, high)
    return high
