"""Takes one model through every shard, and assembles the record."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import torch
from torch import Tensor

from epsball import seeds
from epsball.evaluation.checks import Convergence, check_chance, check_declared
from epsball.evaluation.plan import Plan
from epsball.evaluation.progress import Progress, Tracker
from epsball.evaluation.referee import RandomReferee, Referee
from epsball.evaluation.shard import Ledger, Shard, blamed_on
from epsball.goals import Untargeted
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
from epsball.target.subject import Subject
from epsball.threat.ball import Threat


@dataclass
class Run:
    subject: Subject
    threat: Threat
    plan: Plan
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
        self._ledger, self._convergence = Ledger(self.subject), Convergence()
        expected = self.plan.suite.expected_passes(self.subject.classes)
        self._tracker = Tracker(self.report, self.data.n, expected)
        self.subject.meter.listener = self._tracker.count if self.report else None

    def add_shard(self, x: Tensor, y: Tensor) -> None:
        subject, number = self.subject, len(self.shards)
        x, y = x.to(subject.device), y.to(subject.device)
        with seeds.forked(subject.device, self.seed, number):
            kind = RandomReferee if subject.random else Referee
            with blamed_on("the model"):
                referee = kind(subject, self.threat, x, Untargeted(y))
            self._ledger.book("clean")
            # A random model's examples all stay in play, so count by its mean logits.
            correct = self._clean + int((~referee.goal.met(referee.logits)).sum())
            check_declared(self.declared_accuracy, correct, len(self._verdicts) + len(x))
            self._attack(referee, number)
            with blamed_on("the model"), seeds.forked(subject.device, self.seed, number, "fresh"):
                verdicts, clean, robust = referee.finish()
        if subject.random:
            self._ledger.book("fresh draws")
        self._verdicts += "".join(VERDICT_LETTERS[code] for code in verdicts.tolist())
        self._clean += float(clean.sum())
        self._robust += float(robust.sum())
        self._store({"adversarial": referee.adversarial, "distance": referee.distance}, x, y)
        self._tracker.end(len(x), float(robust.sum()))

    def _attack(self, referee: Referee, number: int) -> None:
        meter, start = self.subject.meter, self.subject.meter.passes
        if self._model is None:
            self._model = Target(self.subject, Engines(self.subject, referee.x[:2].clone()))
        self._tracker.begin(referee)
        shard = Shard(referee, self._model, self._ledger, self._tracker, (self.seed, number))
        with blamed_on(self.plan.name):
            self.plan.suite.run(shard)
        if meter.passes > self._ledger.passes:  # The suite worked outside any stage.
            shard.book(self.plan.name)
        self._convergence.add(referee.history, start, meter.passes)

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
        return RunRecord(
            model=model,
            data=self.data,
            threat=ThreatRecord(norm=str(self.threat.norm), eps=self.threat.eps),
            suite=self.plan.suite_record,
            attacks=self.plan.attack_records,
            seed=self.seed,
            shard_size=shard_size,
            environment=_environment(subject),
            clean_accuracy=self._clean / n,
            robust_accuracy=self._robust / n,
            flags=list(subject.findings.flags.values()),
            notes=list(subject.findings.notes.values()),
            cost=Cost(
                forward=subject.meter.forward, backward=subject.meter.backward, seconds=seconds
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
