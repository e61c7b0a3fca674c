"""Takes one model through every shard, and assembles the record."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.fitted import FittedDetector
from epsball.defending.guard import Undetected
from epsball.errors import Unsupported
from epsball.evaluation.aiming import Aim
from epsball.evaluation.checks import Convergence, check_chance, check_declared
from epsball.evaluation.defenses import Defended, Defenses
from epsball.evaluation.plan import Plan, evader
from epsball.evaluation.preparation import Preparation, Supplies, Workshop
from epsball.evaluation.progress import Progress, Tracker
from epsball.evaluation.proving import Provers
from epsball.evaluation.referee import RandomReferee, Referee, Verdict
from epsball.evaluation.shard import Ledger, Shard, blamed_on
from epsball.evaluation.tally import Tally
from epsball.evaluation.voting import VotingReferee, one_vote
from epsball.goals import Goal, Targeted
from epsball.records.folder import RunFolder
from epsball.records.run import (
    VERDICT_LETTERS,
    Cost,
    DataRecord,
    Environment,
    ModelRecord,
    RunRecord,
    ThreatRecord,
)
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.meter import Meter
from epsball.target.subject import Subject
from epsball.threat.ball import Threat


@dataclass
class Run:
    subject: Subject
    threat: Threat
    aim: Aim
    plan: Plan
    defenses: Defenses
    supplies: Supplies
    data: DataRecord
    seed: int
    declared_accuracy: float | None
    folder: RunFolder | None
    report: Callable[[Progress], None] | None

    def __post_init__(self) -> None:
        self.shards: list[dict[str, Tensor]] = []
        self._digests: list[str] = []
        self._verdicts = ""
        self._clean = self._robust = 0.0
        self._model: Target | None = None
        self._suite, self._tally, self._surrogates = self.plan.suite, Tally(), Meter()
        voter = self.plan.voter
        self._searched = one_vote(self.subject, voter[1]) if voter else self.subject
        self._provers = Provers(self.plan.certifiers, self.subject, self.threat, self.plan.fixed)
        self._ledger, self._convergence = Ledger(self.subject), Convergence()
        expected = self.plan.suite.expected_passes(self.subject.classes)
        targeted = self.aim.target is not None
        self._tracker = Tracker(self.report, self.data.n, expected, self.plan.attacked, targeted)
        self.subject.meter.listener = self._tracker.count if self.report else None

    def add_shard(self, x: Tensor, y: Tensor) -> None:
        subject, number = self.subject, len(self.shards)
        x, y = x.to(subject.device), y.to(subject.device)
        if self._model is None:
            self._model = self._prepare(x, y)
        threat = self.threat.staged(x, seeds.portable(self.seed, number, "poses"))
        goal, evidence = self.aim.goal(y, len(self._verdicts), subject.classes), threat.evidence()
        guarded = self._defended.guarded
        with seeds.forked(subject.device, self.seed, number):
            with blamed_on("the model or its detector" if guarded else "the model"):
                referee = self._referee(threat, x, Undetected(y) if guarded else goal, guarded)
            self._ledger.book("clean")
            # A random model's examples all stay in play, so count by its mean logits.
            correct = self._clean + int(referee.goal.correct(referee.logits).sum())
            check_declared(self.declared_accuracy, correct, len(self._verdicts) + len(x))
            self._tracker.begin(referee)
            place = self._ledger, self._tracker, (self.seed, number), self._defended.checkable
            shard = Shard(referee, guarded or self._model, *place)
            if self.defenses and "gradients" in self.plan.access:
                self._defended.attack_naively(shard)
            if guarded:
                blind = self._referee(threat, x, goal)
                blind.open &= referee.open
                self._attack(Shard(blind, self._model, *place, _scoring=False), blind)
                self._evade(shard, blind.adversarial)
            elif self.plan.attacked:
                self._attack(shard, referee)
            proofs = self._provers.prove(shard, referee)
            with blamed_on("the model"), seeds.forked(subject.device, self.seed, number, "fresh"):
                verdicts, clean, robust = referee.finish()
        if self._random:
            self._ledger.book("fresh draws")
        self._tally.add(referee, robust)
        if (control := threat.control(x)) is not None:
            with shard.stage("random control"):
                self._tally.add_control(referee, control)
        if isinstance(referee.goal, Targeted):
            evidence["target"] = referee.goal.targets.clone()
        if "gradients" not in self.plan.access:
            evidence["queries"] = referee.queries
        if self._provers.able:
            verdicts.masked_fill_(proofs.certified, Verdict.CERTIFIED)
            evidence["radius"] = proofs.radius
        standing = float((robust if self.plan.attacked else proofs.certified).sum())
        self._verdicts += "".join(VERDICT_LETTERS[code] for code in verdicts.tolist())
        self._clean += float(clean.sum())
        self._robust += standing
        evidence |= {"adversarial": referee.adversarial, "distance": referee.distance}
        self._store(evidence, x, y)
        self._tracker.end(len(x), standing)

    @property
    def _random(self) -> bool:
        """Whether the accuracies are mean chances. A vote is one answer, whatever the model."""
        return self.subject.random and not self.plan.voter

    def _prepare(self, x: Tensor, y: Tensor) -> Target:
        self._provers.prepare(x, self.seed)
        if not self.plan.attacked and not self._provers.able:
            raise Unsupported(f"unsupported: {'; '.join(self._provers.refusals)}.")
        model = Target(self._searched, Engines(self._searched, x[:2].clone()))
        self._ledger.book("clean")
        shared = self.aim, self.seed, (x[:64], y[:64]), self.supplies, self._ledger
        workshop = Workshop(self._searched, self.threat, *shared, self._tracker.enter)
        preparation = Preparation(workshop, lambda: model, self.plan.name)
        self._defended = Defended(self.defenses, model, x[:2].clone())
        self._defended.prepare(preparation)
        with preparation.stage(self.plan.name):
            self._suite = self.plan.suite.prepare(preparation)
        self.threat, self._surrogates = workshop.threat, workshop.surrogates.meter
        return model

    def _referee(self, threat: Threat, x: Tensor, goal: Goal, on: Target | None = None) -> Referee:
        if voter := self.plan.voter:
            predict = partial(voter[1].predict, self.subject.scores)
            return VotingReferee(self._searched, threat, x, goal, predict)
        subject = self.subject if on is None else on._subject
        return (RandomReferee if self._random else Referee)(subject, threat, x, goal)

    def _attack(self, shard: Shard, referee: Referee) -> None:
        meter, start = self.subject.meter, self.subject.meter.passes
        with blamed_on(self.plan.name):
            self._suite.run(shard)
        if meter.passes > self._ledger.passes:  # The suite worked outside any stage.
            shard.book(self.plan.name)
        self._convergence.add(referee.history, start, meter.passes)
        if isinstance(referee, VotingReferee):
            with shard.stage("votes"):
                referee.settle()

    def _evade(self, shard: Shard, leads: Tensor) -> None:
        """Shows the detector the inputs that fool the classifier, then searches on both."""
        shard._leads = leads
        with shard.stage("detection"):
            search = shard.search("detection")
            search.submit(shard.leads(search))
        with blamed_on(self.plan.name):
            evader(self._suite, self.supplies.registry).run(shard)
        if self.subject.meter.passes > self._ledger.passes:
            shard.book(self.plan.name)

    @property
    def detector(self) -> FittedDetector | None:
        return self._defended.fitted

    def _store(self, evidence: dict[str, Tensor], x: Tensor, y: Tensor) -> None:
        if self.folder and self.data.name is None:
            evidence |= {"x": x, "y": y}
        evidence = {name: tensor.cpu() for name, tensor in evidence.items()}
        if self.folder:
            self._digests.append(self.folder.write_shard(len(self.shards), evidence))
            evidence = self.folder.read_shard(len(self.shards))
        self.shards.append(evidence)

    def record(self, model: ModelRecord, shard_size: int, seconds: float) -> RunRecord:
        subject, n = self.subject, self.data.n
        check_chance(subject.findings, self._clean / n, n, subject.classes)
        survivors = self._verdicts.count("o")
        self._convergence.report(subject.findings, n, survivors, self.plan.suite.advice())
        if voter := self.plan.voter:
            name = f"{model.name} under {voter[0]}"
            model = model.model_copy(update={"name": name, "vote": voter[0], "random": False})
            subject.findings.note(
                "vote", f"every figure is for the classifier that '{voter[0]}' makes of the model"
            )
        success = self._tally.record(self.plan.shrinks, "gradients" not in self.plan.access)
        detection, naive = self._defended.finish(self.folder), self._defended.naive
        return RunRecord(
            model=model,
            data=self.data,
            threat=ThreatRecord(norm=self.threat.spec, eps=self.threat.eps),
            target=self.aim.target,
            suite=self.plan.suite_record,
            attacks=self.plan.attack_records,
            certifiers=self._provers.records,
            defenses=self.defenses.records,
            detection=detection,
            seed=self.seed,
            shard_size=shard_size,
            environment=_environment(subject),
            clean_accuracy=self._clean / n,
            robust_accuracy=self._robust / n if self.aim.target is None else None,
            naive_accuracy=None if naive is None else naive / n,
            success=success if self.plan.attacked else None,
            certified_accuracy=self._verdicts.count("c") / n if self._provers.able else None,
            flags=list(subject.findings.flags.values()),
            notes=list(subject.findings.notes.values()),
            cost=Cost(
                forward=subject.meter.forward,
                backward=subject.meter.backward,
                surrogate=self._surrogates.passes,
                seconds=seconds,
            ),
            stages=list(self._ledger.stages.values()),
            convergence=self._convergence.curve,
            verdicts=self._verdicts,
            shards=self._digests,
        )


def _environment(subject: Subject) -> Environment:
    on_gpu = subject.device.type == "cuda"
    return Environment(
        device=torch.cuda.get_device_name(subject.device) if on_gpu else "cpu",
        threads=torch.get_num_threads(),
        batch_size=subject.chunker.size,
        versions={"python": platform.python_version()}
        | {name: version(name) for name in ("epsball", "torch", "numpy")},
    )
