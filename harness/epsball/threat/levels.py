"""The one-dimensional equation behind projections that respect the box."""

import torch
from torch import Tensor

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
