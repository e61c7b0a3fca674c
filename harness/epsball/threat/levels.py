"""The one-dimensional equations behind projections that respect the box."""

import torch
from torch import Tensor

from epsball.rows import sort_rows_

MOST_ITERATIONS = 16


def fill_level(weights: Tensor, caps: Tensor, amount: Tensor) -> Tensor:
    """For each row, the level `s` at which `sum(weights * min(s, caps))` reaches `amount`.

    All three are non-negative. Where the amount is out of reach, the level exceeds every cap that
    has a weight. The sum is concave and piecewise linear in `s`, so Newton's method climbs to the
    root from below in a few steps, which is far cheaper than sorting the caps.
    """
    tiny = torch.finfo(weights.dtype).tiny
    scratch = torch.empty_like(weights)
    level = amount / weights.sum(1).clamp_min(tiny)
    for _ in range(MOST_ITERATIONS):
        level = level.clamp_max(1e30)
        short = amount - torch.minimum(caps, level[:, None], out=scratch).mul_(weights).sum(1)
        # Reading a CPU tensor is free. A GPU runs every iteration rather than wait for the host.
        if weights.is_cpu and bool(((short <= 1e-5 * amount) | (level >= 1e30)).all()):
            break
        slope = torch.gt(caps, level[:, None], out=scratch).mul_(weights).sum(1)
        level = torch.where(slope > 0, level + short.clamp_min(0) / slope, 1e30)
    return level.clamp_max(1e30)


def drain_level(sizes: Tensor, caps: Tensor, amount: Tensor) -> Tensor:
    """For each row, the least `s >= 0` at which `sum(clamp(sizes - s, 0, caps))` is `amount`.

    As `s` falls, each term starts to grow at its size and stops at its size less its cap. So the
    sum follows from those corners in order (Croce and Hein 2021).
    """
    dtype = torch.promote_types(sizes.dtype, torch.float32)
    count, sizes = sizes.shape[1], sizes.detach().to(dtype)
    corners = torch.cat([-sizes, caps.detach() - sizes], 1).clamp_max_(-1e-20)
    # Its last bit marks a corner as a start, so the sort need not carry indices along.
    bits = corners.view(torch.int64 if dtype == torch.float64 else torch.int32)
    bits[:, :count].bitwise_or_(1)
    bits[:, count:].bitwise_and_(-2)
    sort_rows_(corners)
    growing = bits[:, :-1].bitwise_and(1).to(dtype).sub_(0.5).cumsum_(1).mul_(2)
    sums = corners.diff(dim=1).mul_(growing).cumsum_(1)
    amount = amount.to(dtype)[:, None]
    place = torch.searchsorted(sums, amount).clamp_max_(2 * count - 2)
    back = (sums.gather(1, place) - amount) / growing.gather(1, place).clamp_min_(1)
    return back.sub_(corners[:, 1:].gather(1, place)).masked_fill_(sums[:, -1:] <= amount, 0)[:, 0]
