"""Runs the certifiers on each shard, and holds what they claim against the referee's breaks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from epsball import options, seeds
from epsball.errors import EpsballError, Unsupported
from epsball.evaluation.referee import Referee
from epsball.evaluation.shard import Shard, blamed_on
from epsball.evaluation.task import Task, WhiteBox
from epsball.methods import Certifier, VotingCertifier
from epsball.records.run import CertifierRecord
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

SAMPLE = 3


class Proofs(NamedTuple):
    certified: Tensor
    radius: Tensor
    """No break is nearer than this. It is just over eps where a certifier gave a verdict alone."""


@dataclass
class _Prover:
    certifier: Certifier
    record: CertifierRecord
    prepared: object = None


class Provers:
    """A run's certifiers, with the cheap ones first. `subject` is the user's own model."""

    def __init__(
        self, named: Sequence[tuple[str, Certifier]], subject: Subject, threat: Threat, fixed: bool
    ) -> None:
        self._subject, self._threat, self._fixed = subject, threat, fixed
        self._provers = [
            _Prover(certifier, _record(name, certifier))
            for name, certifier in sorted(named, key=lambda pair: pair[1].costly)
        ]

    @property
    def records(self) -> list[CertifierRecord]:
        return [prover.record for prover in self._provers]

    @property
    def refusals(self) -> list[str]:
        return [
            f"'{record.name}' cannot certify this model, because {record.unsupported}"
            for record in self.records
            if record.unsupported
        ]

    @property
    def able(self) -> bool:
        return any(record.unsupported is None for record in self.records)

    def prepare(self, x: Tensor, seed: int) -> None:
        subject = self._subject
        sample = x[torch.arange(min(SAMPLE, subject.chunker.size), device=x.device) % len(x)]
        for prover in self._provers:
            name, certifier = prover.record.name, prover.certifier
            with blamed_on(name), seeds.forked(x.device, seed, "prepare", name):
                try:
                    if not isinstance(certifier, VotingCertifier):
                        _need_a_function(subject)
                    prover.prepared = certifier.prepare(WhiteBox(subject), sample, self._threat)
                except Unsupported as error:
                    prover.record.unsupported = str(error).rstrip(".") or "it is unsupported"
        if self.refusals:
            subject.findings.flag("unsupported", "; ".join(self.refusals))

    def prove(
        self,
        shard: Shard,
        referee: Referee,
        claimed: Tensor | None = None,
        among: Tensor | None = None,
    ) -> Proofs:
        """Proves what it can of a shard, or `among` some rows. It checks any `claimed` again."""
        among = among if claimed is None else claimed
        certified, radius = torch.zeros_like(referee.open), torch.zeros_like(referee.distance)
        for prover in self._provers:
            name, certifier = prover.record.name, prover.certifier
            if prover.record.unsupported:
                continue
            rows = referee.open & ~certified if certifier.costly else referee.correct
            index = (rows if among is None else rows & among).nonzero()[:, 0]
            before = int(certified.sum())
            with shard.stage(name):
                if len(index):
                    search = replace(shard.search(name), _index=index)
                    model, advance = WhiteBox(self._subject), shard.advance
                    task = Task(model, prover.prepared, search, self._fixed, advance)
                    work = certifier.run if claimed is None else certifier.recheck
                    proofs = self._read(work, task, prover.record)
                    certified[index] |= proofs.certified
                    radius[index] = radius[index].maximum(proofs.radius)
                    _cross_check(Proofs(certified, radius), referee, prover.record)
            shard.credit(name, int(certified.sum()) - before)
        return Proofs(certified, radius)

    def _read(self, work: Callable[[Task], Tensor], task: Task, record: CertifierRecord) -> Proofs:
        found, eps = work(task), self._threat.eps
        if not isinstance(found, Tensor) or found.shape != (len(task),):
            raise EpsballError(f"it did not return one value for each of {len(task)} examples")
        found = found.detach().to(task.x.device)
        if found.dtype == torch.bool:
            return Proofs(found, found.double() * math.nextafter(eps, math.inf))
        if not found.is_floating_point():
            raise EpsballError(f"it returned {found.dtype}, not bool verdicts or float radii")
        record.radii = True
        whole_box = task.x.shape[1:].numel() ** (1 / max(1, self._threat.norm.order))
        radius = found.double().nan_to_num(0).clamp(0, 2 * max(eps, whole_box))
        return Proofs(radius > eps, radius)


def _record(name: str, certifier: Certifier) -> CertifierRecord:
    chance = certifier.failure_probability()
    return CertifierRecord(name=name, options=options.values(certifier), failure_probability=chance)


def _need_a_function(subject: Subject) -> None:
    if subject.random:
        raise Unsupported("the model is random")
    if subject.coupled:
        raise Unsupported("the model's output depends on the other images in its batch")


def _cross_check(proofs: Proofs, referee: Referee, record: CertifierRecord) -> None:
    """A break withdraws a statistical certificate, and refutes any other."""
    broken = referee.correct & ~referee.open
    refuted = broken & (proofs.certified | (referee.distance < proofs.radius))
    if not refuted.any():
        return
    if not record.failure_probability:
        nearest = float(referee.distance[refuted].min())
        raise EpsballError(
            f"a certificate is unsound: {int(refuted.sum())} certified examples are broken, one "
            f"at distance {nearest:.7g}. Report this to the certifier's authors"
        )
    referee.subject.findings.flag(
        "refuted", f"attacks broke examples that '{record.name}' certified; they count as broken"
    )
    proofs.certified[refuted], proofs.radius[refuted] = False, 0
