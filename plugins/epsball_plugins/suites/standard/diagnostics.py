"""Tests whether a model's gradient can be trusted, by comparing it with finite differences."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from epsball import EpsballError, Lens, Search, Slope, Target, Threat
from epsball_plugins.attacks.starts import signs
from epsball_plugins.suites.standard.leaping import Front, behind_front

SAMPLE = 6
FINE_STEP, FINE_LENGTH = 1e-3, 0.05
"""Its most in a pixel, and in L2: too short to cross many kinks, and enough to beat rounding."""
COARSE_STEP, COARSE_LENGTH = 0.1, 0.4
"""Its most in units of eps, and in L2. Beyond that a deep network's honest gradient fades."""
MOST_ERROR = 0.08
LEAST_GAIN = 0.2
LEAST_LIVE = 0.5
"""The share of the values with a gradient at the first layer that must have one at the input."""
USUAL_SPREAD = (1e-2, 2e2)
"""The range of clean logits, highest minus lowest, outside which cross-entropy stops working."""


class Agreement(NamedTuple):
    zero: bool
    """Whether the gradient is zero at every point tried."""
    error: float
    """Its relative error along random directions, over a very short step."""
    gain: float
    """The share of its promised gain that a longer step along it delivers."""
    blind: bool = False
    """Whether a step before the first layer is flat at most of the values that matter to it."""

    @property
    def fault(self) -> tuple[str, str] | None:
        """The flag that this deserves, if any."""
        if self.zero:
            return "zero-gradients", "the input gradient is zero or missing"
        if self.blind:
            return "zero-gradients", "a step before the first layer is flat at most input values"
        if self.error > MOST_ERROR or self.gain < LEAST_GAIN:
            return "wrong-gradients", "the input gradient disagrees with finite differences"
        return None


def spread_over(search: Search, count: int) -> Search:
    """`count` rows from all parts of the search, repeated if it has fewer."""
    return search[torch.arange(count, device=search.x.device) * len(search) // count]


def check_scale(search: Search) -> None:
    spread = float((search.logits.amax(1) - search.logits.amin(1)).nanmedian())
    if not USUAL_SPREAD[0] <= spread <= USUAL_SPREAD[1] and not search.model.probabilities:
        search.flag("logit-scale", f"the logits span about {spread:.3g}, so the loss was rescaled")


def check_gradient(search: Search, model: Target) -> Agreement:
    sample = spread_over(search, SAMPLE)
    rival, threat = sample.runners_up(1)[:, 0], sample.threat
    rows = torch.arange(SAMPLE, device=rival.device)
    # Off the clean image, where a kink or a rounding level is likelier than elsewhere.
    point = sample.x.lerp(sample.region.sample(sample.generator), 0.5)
    fine = min(FINE_STEP, FINE_LENGTH / point[0].numel() ** 0.5)
    point = point.clamp(fine, 1 - fine)

    def slope_at(where: Tensor, lens: Lens | None = None) -> Slope:
        with model.same_draws():
            seen = model.through(lens) if lens else model
            return seen.slope(where, lambda z, r: sample.goal[r].lead(z, rival[r]), rows)

    here = slope_at(point)
    if not here.gradient.any():
        return Agreement(True, 1, 0)
    live = here.gradient.count_nonzero()
    sparse = live < LEAST_LIVE * point.numel()
    if sparse and behind_front(sample.on(model), point[:1])[1] is not None:
        with suppress(EpsballError, RuntimeError):
            if live < LEAST_LIVE * slope_at(point, Front()).gradient.count_nonzero():
                return Agreement(False, 0, 1, blind=True)
    noise = model.rounding * here.logits.abs().amax(1)
    if model.random:  # Draws that `same_draws` cannot fix are noise in every difference.
        noise = noise + 4 * (slope_at(point).loss - here.loss).abs().max()
    miss = size = point.new_zeros(())
    for _ in range(2):
        step = fine * signs(sample, *point.shape)
        there = slope_at(point + step)
        measured, first, last = there.loss - here.loss, _dot(here, step), _dot(there, step)
        # Across a kink, an honest change lies between what the two ends promise.
        off = (measured - (first + last) / 2).abs() - (first - last).abs() / 2
        miss = miss + (off - noise).clamp_min(0).sum()
        size = size + torch.maximum(measured.abs(), first.abs()).sum()
    if threat.norm.order < 2:  # Their steepest step would test one value alone.
        threat = Threat("L2", min(threat.eps, threat.eps**0.5))
    coarse = COARSE_STEP * threat.eps * threat.norm.steepest(here.gradient)
    ahead = (point + coarse.renorm(2, 0, COARSE_LENGTH)).clamp(0, 1)
    with model.same_draws(), torch.no_grad():
        delivered = sample.goal.lead(model(ahead), rival) - here.loss
    gain = (delivered + noise).sum() / _dot(here, ahead - point).sum()
    return Agreement(False, float((miss / size).nan_to_num(0)), float(gain.nan_to_num(1)))


def _dot(slope: Slope, step: Tensor) -> Tensor:
    return (slope.gradient * step).flatten(1).sum(1)
