"""The gradient search: triage of every example and target, then rounds on the promising pairs."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from epsball import Lens, Loss, Pull, Region, Search, Shard, Target, ascend
from epsball_plugins.attacks.sigma_zero import SigmaZero
from epsball_plugins.attacks.starts import along, blocks, signs
from epsball_plugins.attacks.steps import towards
from epsball_plugins.suites.standard.pairs import Pairs, Recorder
from epsball_plugins.suites.standard.restarting import restart_far, restart_near
from epsball_plugins.suites.standard.schedule import (
    FEWEST_PAIRS,
    HAIRLINE,
    HAIRLINE_GAP,
    HAIRLINE_SHARE,
    HAIRLINE_STEPS,
    MOST_EXTRA_SWEEPS,
    ONWARD,
    PHASES,
    POLISH,
    REFINE,
    SPARSE_PHASES,
    Kind,
    Payoffs,
    stand_for,
    still_paying,
)
from epsball_plugins.suites.standard.softening import Softener
from epsball_plugins.suites.standard.steps import rule_for

OPENING = Kind("best", 0.5, 2)
OPENING_STEPS = 4
SURVEY_SOFTNESS = 0.25
MOST_TARGETS = 16
"""Classes that triage tries for an example. The others enter when a run happens to near them."""
LOGIT_SPREAD = 3.0
"""The loss for any break rescales each example's logits to this standard deviation."""
BLOCKS_A_SIDE = 7
THINNING_STEPS, THINNED_SHARE, FEWEST_THINNED = 1000, 0.15, 6
WIDER = 3
FAR = 200
"""A point this far along a gradient projects onto a vertex of an L1 or L0 ball."""
DRAWS = 5
"""Draws of a random model in each gradient."""
SETTLING_STEPS = 45
GROUP_VALUES = 2**19
"""Rows are attacked in groups of about this many values, so that their state stays in a cache."""


class Climber:
    """Searches through `repair`, a lens that mends the model's gradient, if there is one."""

    ranks_matter = True
    """Whether some examples are far from a break, and so get no round."""

    def __init__(self, search: Search, repair: Lens | None = None) -> None:
        self.search, self._softener = search, Softener(search.x.device)
        model = search.model
        exact, rough = (model, model) if repair else (model.tuned(), model.tuned(approximate=True))
        soft = partial(_both, self._softener, repair) if repair else self._softener
        self._sharp, self._soft = exact.through(repair), rough.through(soft)
        self._draws = DRAWS if model.random else 1
        # Probabilities may have underflowed; the search's own view of the model has not.
        stale = (search.logits.amin(1) < math.log(1e-30)) & model.probabilities
        stale |= getattr(repair, "rescores", False)
        logits = search.logits.clone()
        if stale.any():
            logits[stale] = self._sharp(search.x[stale]).to(logits.dtype)
        self.pairs = Pairs(search, logits)
        self._scale = LOGIT_SPREAD / logits.std(1).nan_to_num(1).clamp_min(1e-30)

    def open_up(self, steps: int = OPENING_STEPS) -> None:
        """A few steps on every open example, towards any break."""
        for examples in self._open_groups():
            part = self.search[examples]
            recorder = Recorder(part)
            self._climb(part, self._any_break(examples), part.x, OPENING, steps, recorder)
            self.pairs.learn(examples[recorder.rows], recorder.point, recorder.logits)

    def rehearse(self) -> float:
        """How far a few steps lower the margins, as a mean share. Nothing is submitted."""
        search, loss = self.search, self._any_break(slice(None))
        rule = rule_for(
            search, OPENING._replace(softness=SURVEY_SOFTNESS), OPENING_STEPS, self._softener
        )
        objective = self._soft.objective(loss, self._draws)
        last, _ = ascend(objective, search.region, search.x, rule, OPENING_STEPS)
        before, after = map(search.goal.margin, (self.pairs.clean_logits, self._sharp(last)))
        return float((before - after).nan_to_num(0, 0, 0).sum() / before.abs().sum())

    def survey(self) -> None:
        """One full step towards each wrong class. An example's gradients share a forward pass."""
        count = min(MOST_TARGETS, self.search.goal.ways(self.search.model.classes))
        for examples in self._open_groups(-(-count // 2)):
            self._survey(examples, count)

    def run(self, kind: Kind, steps: int, count: int) -> tuple[int, int]:
        """Attacks the `count` most promising pairs. Returns how many, and how many paid."""
        return self.attack(kind, steps, *self.pairs.most_promising(count))

    def attack(self, kind: Kind, steps: int, examples: Tensor, targets: Tensor) -> tuple[int, int]:
        self.pairs.restarted[examples, targets] |= kind.start != "best"
        groups = zip(self._grouped(examples), self._grouped(targets), strict=True)
        paid = sum(self._run(kind, steps, *group) for group in groups)
        return len(examples), paid

    def _run(self, kind: Kind, steps: int, examples: Tensor, targets: Tensor) -> int:
        part = self.search[examples]
        start = self.pairs.point(examples, targets) if kind.start == "best" else _draw(part, kind)
        recorder = Recorder(part, targets)

        def loss(logits: Tensor, rows: Tensor) -> Tensor:
            return part.goal[rows].lead(logits, targets[rows])

        if kind.start == "wide":
            region, steps = part.threat.widened(WIDER).around(part.x), steps // 2
            rule = rule_for(part, kind, 2 * steps, self._softener)
            wide, _ = ascend(self._soft.objective(loss, self._draws), region, start, rule, steps)
            start, kind = part.region.project_(wide), ONWARD._replace(softness=kind.softness / 3)
        self._climb(part, loss, start, kind, steps, recorder)
        return self.pairs.learn_from(examples, targets, recorder)

    def settle(self, steps: int) -> None:
        """For a random model: lowers each open example's chance further, from its candidate."""
        for examples in self._open_groups():
            part = self.search[examples]
            kind = POLISH._replace(size=REFINE.size)
            self._climb(part, self._any_break(examples), part.best, kind, steps, Recorder(part))

    def width(self) -> float:
        """A factor on the number of pairs in each round. It is asked once, after triage."""
        return 1

    def thin_out(self, shard: Shard, effort: float) -> None:
        """In L0, sigma-zero finds other breaks, since it comes from many changes down to few."""
        count = min(shard.open, max(FEWEST_THINNED, round(THINNED_SHARE * effort * shard.open)))
        nearest = self.pairs.gaps().amin(1).topk(count, largest=False).indices
        shard.attack(SigmaZero(steps=THINNING_STEPS), "sigma-zero", only=self.search[nearest])

    def _open_groups(self, weight: int = 1) -> tuple[Tensor, ...]:
        return self._grouped(self.search.open.nonzero()[:, 0], weight)

    def _grouped(self, rows: Tensor, weight: int = 1) -> tuple[Tensor, ...]:
        """Even groups of `rows`, each of which stands for `weight` images."""
        cached = GROUP_VALUES // self.search.x.shape[1:].numel()
        size = max(1, max(cached, 2 * self.search.model.batch_size) // weight)
        return rows.tensor_split(-(-len(rows) // size)) if len(rows) else ()

    def _any_break(self, examples: Tensor | slice) -> Loss:
        goal, scale = self.search.goal[examples], self._scale[examples, None]
        return lambda logits, rows: goal[rows].loss(logits * scale[rows])

    def _model(self, softness: float) -> Target:
        return self._soft if softness else self._sharp

    def _climb(
        self, part: Search, loss: Loss, start: Tensor, kind: Kind, steps: int, recorder: Recorder
    ) -> None:
        rule = rule_for(part, kind, steps, self._softener)
        part.ascend(
            loss,
            start,
            rule,
            steps,
            draws=self._draws,
            watch=recorder,
            model=self._model(kind.softness),
        )

    def _survey(self, examples: Tensor, count: int) -> None:
        part = self.search[examples]
        targets = self.pairs.lowest[examples].topk(count, largest=False).indices
        point = self.pairs.point(examples, targets[:, 0])

        def use(logits: Tensor, pull: Pull, rows: slice) -> tuple[Tensor]:
            losses = [part.goal[rows].lead(logits, target) for target in targets[rows].T]
            return (torch.stack([pull(loss, again=loss is not losses[-1]) for loss in losses], 1),)

        self._softener.softness.fill_(SURVEY_SOFTNESS)
        (gradients,) = self._soft.differentiate(point, use)
        for _ in range(self._draws - 1):
            gradients += self._soft.differentiate(point, use)[0]
        trials, rows = _vertices(part, gradients).flatten(0, 1), examples.repeat_interleave(count)
        with torch.no_grad():
            logits = torch.stack([self._sharp(trials) for _ in range(self._draws)]).mean(0)
        self.pairs.learn(rows, trials, logits)
        hits = self.search.goal[rows].met(logits).nonzero()[:, 0]
        if len(hits):
            watch = self.search[rows[hits]].watch()
            watch.see(trials[hits], logits[hits])
            watch.flush()


def _both(outer: Lens, inner: Lens, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return outer(partial(inner, model), x)


def _vertices(search: Search, gradients: Tensor) -> Tensor:
    """The best point of each linearised model, for gradients of shape (examples, classes, ...)."""
    x, count = search.x[:, None].expand_as(gradients), gradients.shape[1]
    threat = search.threat.of(torch.arange(len(x), device=x.device).repeat_interleave(count))
    if threat.norm.order < 2:
        far = towards(gradients.flatten(0, 1), x.flatten(0, 1)).mul_(FAR).view_as(x).add_(x)
        return threat.project(x.flatten(0, 1), far.flatten(0, 1)).view_as(x)
    trials = threat.norm.steepest(gradients.flatten(0, 1))
    trials = trials.mul_(Region(threat, trials).radius).view_as(x).add_(x).clamp_(0, 1)
    if search.region.corners:
        trials.clamp_(*(corner[:, None] for corner in search.region.corners))
    return trials


def _draw(search: Search, kind: Kind) -> Tensor:
    if search.threat.norm.order < 2:
        noise = torch.empty_like(search.x).normal_(generator=search.generator)
        return search.region.project_(noise.add_(search.x))
    if kind.start == "vertex":
        return along(search, signs(search, *search.x.shape))
    return along(search, blocks(search, BLOCKS_A_SIDE))


def climb(
    shard: Shard,
    search: Search,
    repair: Lens | None,
    effort: float,
    kind_of_climber: Callable[[Search, Lens | None], Climber] = Climber,
) -> Pairs:
    """The whole gradient search, stage by stage."""
    with shard.stage("triage"):
        climber = kind_of_climber(search, repair)
        climber.open_up()
        climber.survey()
    survivors, payoffs, width = shard.open, Payoffs(), climber.width()
    # More effort goes half to wider rounds and half to more of them.
    sweeps = math.ceil(math.sqrt(effort))
    sparse, random = search.threat.norm.order < 2, search.model.random
    for done in range(1, sweeps + MOST_EXTRA_SWEEPS + 1):
        # Wider rounds find no more on a random model, whose figure comes from settling.
        counts, sized_for = [], survivors if random else stand_for(survivors, done > sweeps)
        for name, rounds in (SPARSE_PHASES if sparse else PHASES).items():
            counts.append(shard.open)
            with shard.stage(name):
                for kind, steps, share in rounds:
                    examples = shard.open if sparse else sized_for
                    wanted = max(FEWEST_PAIRS, share * examples * payoffs.weight(kind) * width)
                    payoffs.note(kind, *climber.run(kind, steps, round(wanted * effort / sweeps)))
                payoffs.review()
        # The first short runs always pay, so they say nothing of what is left.
        before = counts[-1 if sparse else 0 if done > 1 else 1]
        if done >= sweeps and (random or not still_paying(before, shard.open, sparse)):
            break
    if not search.threat.norm.order and not repair:
        climber.thin_out(shard, effort)
    if random:
        with shard.stage("settling"):
            climber.settle(math.ceil(SETTLING_STEPS * effort))
        return climber.pairs
    with shard.stage("restarts"):
        if climber.ranks_matter and not sparse:
            restart_far(climber)
        restart_near(climber, effort)
        if near := int((climber.pairs.gaps() < HAIRLINE_GAP).sum()):
            count = min(near, max(FEWEST_PAIRS, round(HAIRLINE_SHARE * survivors)))
            climber.run(HAIRLINE, math.ceil(HAIRLINE_STEPS * effort), count)
    return climber.pairs
