"""The suite `standard`: diagnose the gradient, search with it, then check it without it."""

from dataclasses import dataclass
from statistics import median_high
from typing import ClassVar

import torch

from epsball import GOALS, NORMS, Ladder, Lens, Positive, Search, Shard, Suite, Undetected
from epsball_plugins.suites.standard.climbing import climb
from epsball_plugins.suites.standard.descending import descend, doubtful_budget
from epsball_plugins.suites.standard.diagnostics import check_gradient, check_scale
from epsball_plugins.suites.standard.evading import evade
from epsball_plugins.suites.standard.inner import inner_lenses
from epsball_plugins.suites.standard.leaping import Curve, leap, measure_curve
from epsball_plugins.suites.standard.masking import (
    choose_repair,
    random_search_wins,
    search_without_gradients,
)

SUSPECT_EFFORT = 4
"""A repaired gradient is a worse guide, and more of it costs little beside a full Square run."""
MISSED_SHARE = 0.003
"""If a whole run breaks this share more than a curve's search did, every budget gets one."""


@dataclass(frozen=True)
class Standard(Suite):
    """The default: stronger than AutoAttack at about a hundredth of its cost.

    `effort` scales the budget that follows triage.
    """

    version: ClassVar[int] = 2
    norms = NORMS
    goals = *GOALS, Undetected.name
    effort: Positive = 1

    def run(self, shard: Shard) -> None:
        search = shard.search("standard")
        if not search or not shard.threat.eps:
            return
        if shard.goal == Undetected.name:
            evade(shard, self.effort)
            return
        with shard.stage("diagnostics"):
            check_scale(search)
            fault = check_gradient(search, shard.checkable or search.model).fault
            repair = _repair(search, *fault) if fault else None
        pairs = climb(shard, search, repair, self.effort * (SUSPECT_EFFORT if fault else 1))
        self._look_inside(shard, search, repair)
        if not fault:
            with shard.stage("control"):
                if not random_search_wins(pairs, self.effort):
                    return
                repair = _repair(search, "random-search-wins", "random search beat the gradient")
            if repair and (left := search.remaining()):
                pairs = climb(shard, left, repair, self.effort * SUSPECT_EFFORT)
        search_without_gradients(shard, pairs, self.effort)

    def sweep(self, ladder: Ladder) -> bool:
        shard = ladder.shard
        ladder.stand(median_high(ladder.budgets))
        if not (search := shard.search("standard")):
            return True
        with shard.stage("diagnostics"):
            check_scale(search)
            fault = check_gradient(search, shard.checkable or search.model).fault
            if fault or shard.checkable or any(_ends(search, None)):
                return False
        pairs = descend(ladder, self.effort)
        # The control needs one budget, so it takes the one where most examples now stand.
        if standing := pairs.search.remaining():
            radii = torch.as_tensor(standing.threat.radius)
            eps = float(radii.mode().values)
            ladder.stand(eps, only=standing[radii == eps])
            with shard.stage("control"):
                if random_search_wins(pairs, self.effort):
                    return False
        with shard.stage("control"):
            doubted = doubtful_budget(ladder, pairs.search)
        if doubted is None:
            return True
        ladder.stand(doubted)
        before = shard.open
        self.run(shard)
        return before - shard.open < MISSED_SHARE * len(pairs.search)

    def _look_inside(self, shard: Shard, search: Search, repair: Lens | None) -> None:
        """Searches past the two ends of the model, where either is more than a change of scale."""
        if not (search := search.remaining()):
            return
        with shard.stage("diagnostics"):
            lenses, curve = _ends(search, repair)
        before = shard.open
        for lens in lenses:
            if left := search.remaining():
                climb(shard, left, lens, self.effort)
        if shard.open < before:
            search.flag("inner-logits", "searching on logits inside the model found more breaks")
        if curve:
            with shard.stage("leaps"):
                leap(search, curve, self.effort)

    def expected_passes(self, classes: int) -> float:
        return 35 + 50 * self.effort

    def advice(self) -> str:
        return f"try the suite standard:effort={max(1, 4 * self.effort):g}"


def _ends(search: Search, repair: Lens | None) -> tuple[list[Lens], Curve | None]:
    lenses = inner_lenses(search, repair)
    return lenses, measure_curve(search) if search.threat.norm in ("L1", "L2") else None


def _repair(search: Search, code: str, finding: str) -> Lens | None:
    search.flag(code, f"{finding}, so gradient-free search ran at its full budget")
    return choose_repair(search)
