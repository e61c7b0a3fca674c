"""The fixed attack that ignores a defense: it fits detectors, and gives the naive figures."""

import torch
from torch import Tensor

from epsball.ascent import Steepest, ascend
from epsball.goals import Untargeted
from epsball.target.counted import Target
from epsball.threat.ball import Threat

NORMS = ("Linf", "L2")
STEPS = 10
REACH = 2.5
"""The length of its path, in units of eps."""


def blind_attack(
    model: Target, x: Tensor, y: Tensor, threat: Threat, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Uniform noise in the ball, and the end of PGD from there."""
    region, goal = threat.around(x), Untargeted(y)
    objective = model.tuned().objective(lambda logits, rows: goal[rows].loss(logits))
    noisy = region.sample(generator)
    return noisy, ascend(objective, region, noisy, Steepest(REACH * threat.eps / STEPS), STEPS)[0]
