"""A run's transformations and detector, and the figures of an attack that ignores them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor, nn

from epsball import options, seeds
from epsball.defending import blind
from epsball.defending.bases import Detector
from epsball.defending.fitted import FittedDetector, load_fitted, resolve_detector
from epsball.defending.fitting import Fitting
from epsball.defending.guard import Guarded, Undetected
from epsball.defending.transformed import Transformations, Transformed, resolve_transformation
from epsball.errors import EpsballError
from epsball.evaluation.detection import alarms_of
from epsball.evaluation.preparation import Preparation
from epsball.evaluation.referee import chance_unbroken
from epsball.evaluation.shard import Shard
from epsball.goals import Targeted
from epsball.records.files import file_digest
from epsball.records.folder import RunFolder
from epsball.records.outcome import Alarms
from epsball.records.run import MethodRecord, RunRecord
from epsball.registry import Registry
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.target.probe import examine
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

NAIVE = "naive attack"


@dataclass(frozen=True)
class Defenses:
    """What the user asked for."""

    transformations: Transformations
    detector: tuple[str, Detector] | FittedDetector | None = None
    behind: object = None
    """What identifies the model: the digest of its weights, and its normalisation."""

    def __bool__(self) -> bool:
        return bool(self.transformations or self.detector)

    @property
    def records(self) -> list[MethodRecord]:
        return [MethodRecord(name=n, options=options.values(t)) for n, t in self.transformations]

    def around(self, model: nn.Module) -> nn.Module:
        return Transformed(model, self.transformations) if self.transformations else model

    @property
    def identity(self) -> str:
        """Changes with anything that would change what a detector sees."""
        described = self.behind, [record.model_dump() for record in self.records]
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def examine(self, module: nn.Module, x: Tensor, y: Tensor, **reading: Any) -> Subject:
        """Studies `module`, which `around` made, and holds it to what its steps declare."""
        shape = module.check(x[:4]) if isinstance(module, Transformed) else x.shape[1:]
        try:
            subject = examine(module, x, y, **reading)
        except EpsballError as error:
            if shape == x.shape[1:]:
                raise
            raise EpsballError(f"{error} The defenses make them {tuple(shape)}.") from error
        if not subject.random and any(step.random for _, step in self.transformations):
            subject.random = True
            subject.findings.flag("random", "a defense is random, so accuracy is a mean chance")
        return subject

    def check(self, threat: Threat, targeted: bool, certified: bool) -> None:
        if self and certified:
            raise EpsballError("A certifier bounds a bare model, with no defense or detector.")
        if self.detector and (targeted or threat.norm not in blind.NORMS):
            raise EpsballError("A run with a detector is untargeted, in Linf or L2.")


def resolve_defenses(specs: Sequence[object], detector: object, registry: Registry) -> Defenses:
    steps = [resolve_transformation(spec, registry) for spec in specs]
    return Defenses(steps, None if detector is None else resolve_detector(detector, registry))


def recorded_defenses(
    record: RunRecord,
    folder: RunFolder,
    specs: Sequence[object],
    detector: object,
    registry: Registry,
) -> Defenses:
    """A stored run's defenses. `specs` and `detector` stand for any that are not registered."""
    steps = [resolve_transformation(spec, registry) for spec in specs] or [
        resolve_transformation(method.name, registry, method.given) for method in record.defenses
    ]
    if Defenses(steps).records != record.defenses:
        raise EpsballError("Those are not the defenses in this run's record.")
    if record.detection is None:
        return Defenses(steps)
    if file_digest(folder.detector_path) != record.detection.digest:
        raise EpsballError(f"{folder.detector_path} does not match its digest in the record.")
    return Defenses(steps, load_fitted(folder.detector_path, registry, detector))


class Naive(NamedTuple):
    """What came of the attack that ignores the defenses, on one shard."""

    standing: float | None = None
    alarms: Alarms | None = None


class Defended:
    """The defenses in one run, once they are prepared."""

    def __init__(self, defenses: Defenses, model: Target, sample: Tensor) -> None:
        self._model, self._sample, self._identity = model, sample, defenses.identity
        self._asked, subject = defenses.detector, model._subject
        self.fitted: FittedDetector | None = None
        self.guarded: Target | None = None
        self.checkable, self._ignoring = None, model
        if isinstance(pipeline := subject.module, Transformed):
            self.checkable = self._variant(replace(subject, module=pipeline.without_stand_ins()))
            if not self._asked:
                self._ignoring = self._variant(replace(subject, module=pipeline.model))

    def prepare(self, preparation: Preparation) -> None:
        if isinstance(self._asked, tuple):
            name, detector = self._asked
            supplies = preparation.examples, preparation._workshop.supplies.unseen
            with preparation.stage(name):
                generator = seeds.generator(self._sample.device, preparation._workshop.seed, "fit")
                fitting = Fitting(self._model, preparation.threat, generator, *supplies)
                self.fitted = fitting.fit(name, detector, self._identity)
        elif self._asked:
            if self._asked.model != self._identity:
                raise EpsballError(
                    "That detector was fitted for other weights, normalisation or defenses."
                )
            self.fitted = self._asked
        if self.fitted:
            with preparation.stage(self.fitted.name):
                guarded = self.fitted.guarding(self._model._subject, self._sample)
            self.guarded = self._variant(guarded)

    def attack_naively(self, shard: Shard) -> Naive:
        """Scores PGD that ignores the detector, or the transformations if there is none."""
        if shard.threat.norm not in blind.NORMS or shard.goal == Targeted.name:
            return Naive()
        with shard.stage(NAIVE):
            search, referee = shard.search(NAIVE), shard._referee
            goal, subject = search.goal, referee.subject
            noisy = attacked = search.x
            if search:
                given = search.x, search.y, search.threat, search.generator
                noisy, attacked = blind.blind_attack(self._ignoring, *given)
            naive = Naive(float(chance_unbroken(subject, attacked, goal).sum()))
            search.submit(attacked)
            if isinstance(subject.module, Guarded) and isinstance(goal, Undetected):
                # One draw each: the referee's clean scores are means for a random model.
                outputs = [subject.scores(images) for images in (referee.x, noisy, attacked)]
                naive = naive._replace(alarms=alarms_of(goal, *outputs))
                if any(subject.module.unscored(part).any() for part in outputs):
                    search.flag("nan-scores", "the detector returned NaN, which is no detection")
        return naive

    def _variant(self, subject: Subject) -> Target:
        return Target(subject, Engines(subject, self._sample))
