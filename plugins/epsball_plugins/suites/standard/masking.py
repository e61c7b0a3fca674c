"""What the suite does about a gradient that hides the way to a break."""

import math
from contextlib import suppress

import torch

from epsball import EpsballError, Lens, Search, Shard
from epsball_plugins.attacks.bridging import Bridge, Bypass
from epsball_plugins.attacks.hopskipjump import HopSkipJump
from epsball_plugins.attacks.random_search import RandomSearch
from epsball_plugins.attacks.sparse_rs import SparseRandomSearch
from epsball_plugins.attacks.square import Square
from epsball_plugins.attacks.starts import signs
from epsball_plugins.suites.standard.climbing import Climber
from epsball_plugins.suites.standard.diagnostics import spread_over
from epsball_plugins.suites.standard.estimating import Estimate
from epsball_plugins.suites.standard.pairs import Pairs, Recorder
from epsball_plugins.suites.standard.schedule import POLISH

TRIAL_EXAMPLES = 16
CONTROL_QUERIES = 80
CONTROL_SHARE = 0.01
FULL_QUERIES = 5000
CLEARLY = 1.25
"""One search beats another when it removes this many times as much margin."""
ESTIMATED_STEPS = 3
NUDGE = 0.003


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
        # A lens is a guess, and may not suit the model. The others and Square still run.
        with suppress(EpsballError, RuntimeError, TypeError, ValueError, IndexError):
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
    """Measured gradients where they beat the repaired ones, then a full random search."""
    search = pairs.search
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
    with shard.stage("diagnostics"):
        flat = _with_flat_scores(search.remaining())
    if flat and search.threat.norm in HopSkipJump.norms:
        search.flag(
            "flat-scores",
            "the scores do not move, so the search also worked from labels alone. That is weaker, "
            "and the figure may be too high. Return unrounded logits",
        )
        shard.attack(HopSkipJump(2 * queries), "hopskipjump", only=flat)
    elif flat:
        search.flag(
            "flat-scores",
            f"the scores do not move, and no attack in {search.threat.norm} works from labels "
            "alone, so the figure may be far too high. Return unrounded logits",
        )


def _with_flat_scores(search: Search) -> Search:
    """The rows whose margin is just the same a little way off, as rounded or one-hot ones are."""
    nearby = (search.x + NUDGE * signs(search, *search.x.shape)).clamp(0, 1)
    with torch.no_grad():
        here, there = (search.goal.margin(search.model(x)) for x in (search.x, nearby))
    return search[here == there]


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
