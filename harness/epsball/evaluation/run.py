"""Takes one model through a shard. What it finds there depends on no other shard."""

import platform
import time
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from typing import NamedTuple

import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.fitted import FittedDetector
from epsball.defending.guard import Undetected
from epsball.errors import Unsupported
from epsball.evaluation.aiming import Aim
from epsball.evaluation.checks import Convergence, check_declared
from epsball.evaluation.defenses import Defended, Defenses, Naive
from epsball.evaluation.identity import tensors_digest
from epsball.evaluation.plan import Plan, evader
from epsball.evaluation.preparation import Preparation, Supplies, Workshop
from epsball.evaluation.progress import Tracker
from epsball.evaluation.proving import Proofs, Provers
from epsball.evaluation.referee import RandomReferee, Referee, Verdict
from epsball.evaluation.shard import Ledger, Shard, blamed_on
from epsball.evaluation.tally import successes_of, tally_of
from epsball.evaluation.voting import VotingReferee, one_vote
from epsball.goals import Goal, Targeted
from epsball.records.folder import Evidence
from epsball.records.outcome import Outcome
from epsball.records.run import VERDICT_LETTERS, Cost, Environment, Stage
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.graphs import forget_graphs
from epsball.target.meter import Meter
from epsball.target.subject import Subject
from epsball.threat.ball import Threat


class Decision(NamedTuple):
    """A shard once its attacks and certifiers are done."""

    shard: Shard
    proofs: Proofs
    verdicts: Tensor
    clean: Tensor
    robust: Tensor
    naive: Naive = Naive()
    curve: tuple[tuple[float, float], ...] = ()


@dataclass
class Run:
    subject: Subject
    threat: Threat
    aim: Aim
    plan: Plan
    defenses: Defenses
    supplies: Supplies
    tracker: Tracker
    seed: int
    declared_accuracy: float | None
    code: str
    clock: float
    """When the work began that no outcome has been charged with yet."""

    def __post_init__(self) -> None:
        self._suite, self._surrogates, self._charged = self.plan.suite, Meter(), 0
        voter = self.plan.voter
        self._searched = one_vote(self.subject, voter[1]) if voter else self.subject
        self._provers = Provers(self.plan.certifiers, self.subject, self.threat, self.plan.fixed)
        self._ledger = Ledger(self.subject)
        self.subject.meter.listener = self.tracker.count if self.tracker.heard else None

    def prepare(self, x: Tensor, y: Tensor) -> None:
        """Takes the run's first examples, whichever shards this worker goes on to."""
        x, y = x.to(self.subject.device), y.to(self.subject.device)
        self._provers.prepare(x, self.seed)
        if not self.plan.attacked and not self._provers.able:
            raise Unsupported(f"unsupported: {'; '.join(self._provers.refusals)}.")
        self._model = Target(self._searched, Engines(self._searched, x[:2].clone()))
        self._ledger.book("clean")
        shared = self.aim, self.seed, (x, y), self.supplies, self._ledger
        workshop = Workshop(self._searched, self.threat, *shared, self.tracker.enter)
        preparation = Preparation(workshop, lambda: self._model, self.plan.name)
        self._defended = Defended(self.defenses, self._model, x[:2].clone())
        self._defended.prepare(preparation)
        with preparation.stage(self.plan.name):
            self._suite = self.plan.suite.prepare(preparation)
        self.threat, self._surrogates = workshop.threat, workshop.surrogates.meter
        fitted = self.detector.state if self.detector else {}
        self.prepared = tensors_digest(self.threat.evidence() | fitted)

    @property
    def detector(self) -> FittedDetector | None:
        return self._defended.fitted

    def shard(self, number: int, start: int, x: Tensor, y: Tensor) -> tuple[Outcome, Evidence]:
        """Evaluates the shard `number`, whose first example is the run's example `start`."""
        subject, findings = self.subject, self.subject.findings
        x, y = x.to(subject.device), y.to(subject.device)
        forget_graphs()
        self._convergence = Convergence()
        threat = self.threat.staged(x, seeds.portable(self.seed, number, "poses"))
        with seeds.forked(subject.device, self.seed, number):
            decision = self._decide(number, threat, x, self.aim.goal(y, start, subject.classes))
        referee, control = decision.shard._referee, None
        if (candidates := threat.control(x)) is not None:
            with decision.shard.stage("random control"):
                control = successes_of(referee, candidates)
        certified = decision.proofs.certified
        verdicts = decision.verdicts.masked_fill(certified, Verdict.CERTIFIED)
        stages, cost = self._charge()
        outcome = Outcome(
            prepared=self.prepared,
            code=self.code,
            verdicts="".join(VERDICT_LETTERS[code] for code in verdicts.tolist()),
            clean=float(decision.clean.sum()),
            robust=float((decision.robust if self.plan.attacked else certified).sum()),
            naive=decision.naive.standing,
            curve=list(decision.curve),
            tally=tally_of(referee, decision.robust, control),
            alarms=decision.naive.alarms,
            convergence=list(self._convergence.curve),
            late_breaks=self._convergence.late,
            certifiers=[record.model_copy() for record in self._provers.records],
            flags=findings.flags,
            notes=findings.notes,
            stages=stages,
            cost=cost,
            environment=environment_of(subject),
        )
        return outcome, self._evidence(referee, decision.proofs)

    def _decide(self, number: int, threat: Threat, x: Tensor, goal: Goal) -> Decision:
        guarded, naive = self._defended.guarded, Naive()
        referee = self._begin(number, threat, x, Undetected(goal.labels) if guarded else goal)
        shard = self._shard(number, referee, guarded or self._model)
        if self.defenses and "gradients" in self.plan.access:
            naive = self._defended.attack_naively(shard)
        if guarded:
            blind = self._referee(threat, x, goal)
            blind.open &= referee.open
            self._attack(self._shard(number, blind, self._model, scoring=False))
            self._evade(shard, blind.adversarial)
        elif self.plan.attacked:
            self._attack(shard)
        return self._finish(shard, self._provers.prove(shard, referee))._replace(naive=naive)

    def _begin(self, number: int, threat: Threat, x: Tensor, goal: Goal) -> Referee:
        guarded = self._defended.guarded
        with blamed_on("the model or its detector" if guarded else "the model"):
            referee = self._referee(threat, x, goal, guarded)
        self._ledger.book("clean")
        if not number:
            # A random model's examples all stay in play, so count by its mean logits.
            correct = int(referee.goal.correct(referee.logits).sum())
            check_declared(self.declared_accuracy, correct, len(x))
        self.tracker.begin(referee)
        return referee

    def _shard(self, number: int, referee: Referee, model: Target, scoring: bool = True) -> Shard:
        place = self._ledger, self.tracker, (self.seed, number), self._defended.checkable
        return Shard(referee, model, *place, _scoring=scoring)

    def _finish(self, shard: Shard, proofs: Proofs) -> Decision:
        with blamed_on("the model"), seeds.forked(self.subject.device, *shard._seed, "fresh"):
            figures = shard._referee.finish()
        if self._random:
            self._ledger.book("fresh draws")
        return Decision(shard, proofs, *figures)

    @property
    def _random(self) -> bool:
        """Whether the accuracies are mean chances. A vote is one answer, whatever the model."""
        return self.subject.random and not self.plan.voter

    def _referee(self, threat: Threat, x: Tensor, goal: Goal, on: Target | None = None) -> Referee:
        if voter := self.plan.voter:
            predict = partial(voter[1].predict, self.subject.scores)
            return VotingReferee(self._searched, threat, x, goal, predict)
        subject = self.subject if on is None else on._subject
        return (RandomReferee if self._random else Referee)(subject, threat, x, goal)

    def _attack(self, shard: Shard) -> None:
        referee, meter, start = shard._referee, self.subject.meter, self.subject.meter.passes
        with shard.driven_by(self.plan.name):
            self._suite.run(shard)
        self._convergence = Convergence.of(referee.history, start, meter.passes)
        if isinstance(referee, VotingReferee):
            with shard.stage("votes"):
                referee.settle()

    def _evade(self, shard: Shard, leads: Tensor) -> None:
        """Shows the detector the inputs that fool the classifier, then searches on both."""
        shard._leads = leads
        with shard.stage("detection"):
            search = shard.search("detection")
            search.submit(shard.leads(search))
        with shard.driven_by(self.plan.name):
            evader(self._suite, self.supplies.registry).run(shard)

    def _evidence(self, referee: Referee, proofs: Proofs) -> Evidence:
        evidence = referee.threat.evidence() | {
            "adversarial": referee.adversarial,
            "distance": referee.distance,
            "y": referee.goal.labels,
            "predicted": referee.logits[:, : self.subject.classes].argmax(1),
        }
        if isinstance(referee.goal, Targeted):
            evidence["target"] = referee.goal.targets.clone()
        if "gradients" not in self.plan.access:
            evidence["queries"] = referee.queries
        if self._provers.able:
            evidence["radius"] = proofs.radius
        return {name: tensor.cpu() for name, tensor in evidence.items()}

    def _charge(self) -> tuple[list[Stage], Cost]:
        stages, now = self._ledger.close(), time.perf_counter()
        cost = Cost(
            forward=sum(stage.forward for stage in stages),
            backward=sum(stage.backward for stage in stages),
            surrogate=self._surrogates.passes - self._charged,
            seconds=now - self.clock,
        )
        self._charged, self.clock = self._surrogates.passes, now
        return stages, cost


def environment_of(subject: Subject) -> Environment:
    on_gpu = subject.device.type == "cuda"
    return Environment(
        device=torch.cuda.get_device_name(subject.device) if on_gpu else "cpu",
        threads=torch.get_num_threads(),
        batch_size=subject.chunker.size,
        versions=_versions(),
    )


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("epsball", "torch", "numpy")}
    return {"python": platform.python_version()} | libraries
