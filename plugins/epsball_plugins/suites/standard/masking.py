"""What the suite does about a gradient that hides the way to a break."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from epsball import EpsballError, Lens, Search, Shard
from epsball_plugins.attacks.boundary_walk import BoundaryWalk
from epsball_plugins.attacks.bridging import Bridge, Bypass, Thresholds
from epsball_plugins.attacks.random_search import RandomSearch
from epsball_plugins.attacks.rays import RayS
from epsball_plugins.attacks.sparse_rs import SparseRandomSearch
from epsball_plugins.attacks.square import Square
from epsball_plugins.attacks.starts import signs
from epsball_plugins.suites.standard.climbing import Climber, climb
from epsball_plugins.suites.standard.diagnostics import spread_over
from epsball_plugins.suites.standard.estimating import Estimate
from epsball_plugins.suites.standard.leaping import behind_front
from epsball_plugins.suites.standard.pairs import Pairs, Recorder
from epsball_plugins.suites.standard.schedule import POLISH

TRIAL_EXAMPLES = 16
CONTROL_QUERIES = 80
CONTROL_SHARE = 0.01
FULL_QUERIES = 5000
CLEARLY = 1.25
"""One search beats another when it removes this many times as much margin."""
ESTIMATED_STEPS = 3
THRESHOLD_WIDTHS = 0.1, 0.05, 0.025
NUDGE, NUDGES = 0.003, 6
FLAT_SHARE = 0.25
WALK_VALUES, WALK_FACTORS = 100, (2, 20)
"""The walk gets the queries of a full random search for each so many values, within limits."""
UNSUITED = EpsballError, RuntimeError, TypeError, ValueError, IndexError
"""A lens is a guess, and may not suit the model. The others and Square still run."""


def choose_repair(search: Search) -> Lens | None:
    """The lens that attacks a sample best, or None if the model's own gradient does as well."""
    sample = spread_over(search, min(TRIAL_EXAMPLES, len(search)))
    lenses: dict[str, Lens | None] = {
        "own": None,
        "straight through the steps that lose it": Bridge(),
        "straight through, without periodic terms": Bridge(calm=True),
        "around everything before the first layer": Bypass(),
    }
    gains = {}
    for name, lens in lenses.items():
        with suppress(*UNSUITED):
            gains[name] = Climber(sample, lens).rehearse()
    best = max(gains, key=gains.__getitem__, default="own")
    if lenses[best] is not None:
        search.flag("gradient-replaced", f"the search took its gradient {best}")
    return lenses[best]


def random_search_wins(pairs: Pairs, effort: float) -> bool:
    """A short random search as a control, on the nearest survivors and on the least moved ones."""
    search = pairs.search
    examples = search.open.nonzero()[:, 0]
    if not len(examples):
        return False
    count = min(len(examples), math.ceil(CONTROL_SHARE * effort * len(examples)))
    gaps = pairs.gaps().amin(1)[examples]
    ends = torch.cat([gaps.topk(count, largest=False).indices, gaps.topk(count).indices])
    examples = examples[ends.unique()]
    part = search[examples]
    recorder = Recorder(part.on(search.model.tuned()))
    _random_search(search, CONTROL_QUERIES)[0].run_watched(recorder.search, recorder)
    if search.model.random:  # Its best query is mostly luck.
        return False
    if not part.open.all():
        return True
    clean = part.goal.margin(pairs.clean_logits[examples])
    by_gradient = clean - pairs.lowest[examples].amin(1)
    return bool((clean - recorder.lowest > CLEARLY * by_gradient + 0.05 * clean).any())


def search_without_gradients(shard: Shard, pairs: Pairs, effort: float) -> None:
    """Measured gradients where they beat the repaired ones, a full random search, then labels."""
    search = pairs.search
    if search.threat.norm in ("L1", "L2"):
        _climb_thresholds(shard, search, effort)
    with shard.stage("estimated gradients"):
        lens = Estimate(search.threat, search.model.tuned())
        examples = search.open.nonzero()[:, 0]
        if len(examples) and not search.model.random:
            count = min(len(examples), TRIAL_EXAMPLES // 4)
            tried = examples[torch.arange(count, device=examples.device) * len(examples) // count]
            measured = Climber(search[tried], lens)
            measured.open_up(ESTIMATED_STEPS)
            # A few measured steps would not beat a whole search on a sound gradient.
            nearer = measured.pairs.lowest.amin(1).sum() < pairs.lowest[tried].amin(1).sum()
            if nearer or not search.open[tried].all():
                search.flag("gradient-estimated", "the search measured it by finite differences")
                _climb_measured(search.remaining(), lens, effort)
    queries = math.ceil(FULL_QUERIES * max(1, effort))
    shard.attack(*_random_search(search, queries))
    if shard.open:
        _search_from_labels(shard, search, queries)


def _climb_thresholds(shard: Shard, search: Search, effort: float) -> None:
    """Searches again wherever the model rounds, even behind a step that mixes pixels."""
    for width in THRESHOLD_WIDTHS:
        lens, suits = Thresholds(width), False
        if not (left := search.remaining()):
            return
        with shard.stage("diagnostics"), suppress(*UNSUITED):
            Climber(left[:1], lens).rehearse()
            suits = lens.used
        if not suits:
            return
        climb(shard, left, lens, effort)


def _search_from_labels(shard: Shard, search: Search, queries: int) -> None:
    """On the rows whose scores are flat, or on all if that is so of many."""
    with shard.stage("diagnostics"):
        flat = _flat_scores(search)
    usual, before = bool(flat.sum() >= FLAT_SHARE * len(search)), shard.open
    chosen = search[flat | usual]
    if search.threat.norm in RayS.norms and chosen.open.any():
        shard.attack(RayS(queries), "rays", only=chosen)
    if chosen.open.any():
        factor = min(max(search.x[0].numel() // WALK_VALUES, WALK_FACTORS[0]), WALK_FACTORS[1])
        shard.attack(BoundaryWalk(factor * queries).guided(search.x), "boundary-walk", only=chosen)
    if usual or shard.open < before:
        search.flag(
            "flat-scores",
            "the scores are rounded or one-hot, so the search also worked from labels alone. That "
            "is weaker, and the figure may be too high. Return unrounded logits",
        )


def _flat_scores(search: Search) -> Tensor:
    """Whether each row's margin comes out just the same for two nearby inputs."""
    flat = torch.zeros_like(search.open)
    for row in range(len(search)):
        copies = search[flat.new_full((NUDGES,), row, dtype=torch.long)]
        nearby = (copies.x + NUDGE * signs(search, *copies.x.shape)).clamp(0, 1)
        logits, seen = behind_front(search, nearby)
        margins, seen = copies.goal.margin(logits), (nearby if seen is None else seen).flatten(1)
        # Where the first layer saw no change, the input was rounded or clipped, not the scores.
        flat[row] = ((margins[:, None] == margins) & (seen[:, None] != seen).any(2)).any()
    return flat


def _random_search(search: Search, queries: int) -> tuple[RandomSearch, str]:
    if search.threat.norm in Square.norms:
        return Square(queries), "square"
    return SparseRandomSearch(queries), "sparse-rs"


def _climb_measured(search: Search, lens: Lens, effort: float) -> None:
    """A short schedule, since each gradient costs thousands of queries."""
    if search:
        climber = Climber(search, lens)
        climber.open_up(ESTIMATED_STEPS)
        climber.survey()
        for share, steps in ((0.5, 4), (0.15, 12)):
            count = math.ceil(share * effort * int(search.open.sum()))
            climber.run(POLISH._replace(size=1.5), steps, count)
