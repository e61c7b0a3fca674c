"""Turns the arguments of `evaluate` into a run, in each of the workers."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from epsball.errors import EpsballError
from epsball.evaluation.aiming import LEAST_LIKELY, Aim, choose_aim
from epsball.evaluation.conducting import Conductor
from epsball.evaluation.defenses import resolve_defenses
from epsball.evaluation.identity import terms_of
from epsball.evaluation.plan import (
    NO_ATTACKS,
    Plan,
    choose_budgets,
    choose_threat,
    listed,
    make_plan,
    resolve_attacks,
    resolve_certifiers,
)
from epsball.evaluation.preparation import Supplies
from epsball.evaluation.progress import Listener, Tracker
from epsball.evaluation.result import Result
from epsball.evaluation.run import Run
from epsball.evaluation.setting import Setting, opened
from epsball.evaluation.sweep import Sweep
from epsball.loading.apart import Apart
from epsball.loading.models import load_surrogate
from epsball.records.terms import Terms, digest_of
from epsball.target.subject import Subject
from epsball.threat.ball import Threat
from epsball.workers.advice import advising
from epsball.workers.assembling import Workers, assembled
from epsball.workers.team import Team


@dataclass(frozen=True)
class Request:
    """The arguments of `evaluate`. Those that `opened` takes are in `loading`."""

    loading: dict[str, Any]
    norm: str | None = None
    eps: float | str | None = None
    target: object = None
    suite: object = None
    attacks: object = None
    certifier: object = None
    defenses: object = None
    detector: object = None
    train_data: object = None
    out: str | os.PathLike[str] | None = None
    clean_accuracy: float | None = None
    budgets: Sequence[float | str] | None = None
    """For a curve. With one or none, they are ten around that one or the data set's."""

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Self:
        own = {field.name for field in fields(cls)}
        loading = {k: v for k, v in arguments.items() if k not in {*own, "workers", "progress"}}
        return cls(loading, **{key: arguments[key] for key in own & arguments.keys()})

    def fulfil(self, workers: Workers, progress: Listener) -> Result:
        if self.clean_accuracy is not None and not 0 <= self.clean_accuracy <= 1:
            raise EpsballError(
                f"clean_accuracy is a fraction such as 0.85, not {self.clean_accuracy}."
            )
        with advising(self.out, "outcomes/*.json"), assembled(workers, self._serve) as team:
            result = self._serve(team, progress if team.leads else None)
        assert result is not None
        return result

    def _serve(self, team: Team, progress: Listener = None) -> Result | None:
        started = time.perf_counter()
        loading: dict[str, Any] = self.loading | {"device": team.device(self.loading.get("device"))}
        with opened(**loading) as setting:
            registry, loaded, examples = setting.registry, setting.loaded, setting.examples
            aim = choose_aim(self.target, len(examples), setting.seed)
            threat, plan = self._plan(setting, aim)
            defenses = resolve_defenses(listed(self.defenses), self.detector, registry)
            defenses = setting.behind(defenses)
            defenses.check(threat, aim.target is not None, bool(plan.certifiers))
            declared = self.clean_accuracy
            known = examples.name and examples.name == loaded.dataset
            if declared is None and known and not (plan.voter or defenses):
                declared = loaded.clean_accuracy
            subject = setting.study(defenses, aim.highest)
            _check_model(subject, aim, plan)
            terms = Terms(settings={}, probe=[], code={})
            if self.out is not None or team.size > 1:
                terms = terms_of(setting, subject, threat, aim, plan, defenses, self.train_data)
            about = registry, setting.seed, loaded.inputs, subject.classes
            apart = Apart(self.train_data, examples, *about)
            surrogate = partial(load_surrogate, loaded.module, registry)
            supplies = Supplies(registry, apart.take, apart.unseen, surrogate, setting.cleanup)
            expected = plan.suite.expected_passes(subject.classes)
            one_figure = aim.target is None and not plan.budgets
            tracker = Tracker(progress, len(examples), expected, plan.attacked, one_figure)
            given = setting.seed, declared, digest_of(terms.code), started
            kind = Sweep if plan.budgets else Run
            run = kind(subject, threat, aim, plan, defenses, supplies, tracker, *given)
            out = None if self.out is None else Path(self.out)
            return Conductor(run, setting, terms, out, team).result()

    def _plan(self, setting: Setting, aim: Aim) -> tuple[Threat, Plan]:
        registry, dataset = setting.registry, setting.examples.dataset
        certifiers = resolve_certifiers(self.certifier, registry)
        attacks, attacked = resolve_attacks(self.attacks, registry), self.suite is not NO_ATTACKS
        eps = self.budgets[0] if self.budgets else self.eps
        threat = choose_threat(self.norm, eps, dataset, certifiers, attacks, attacked)
        budgets = () if self.budgets is None else choose_budgets(threat, self.budgets)
        if budgets:
            threat = Threat(threat.norm, budgets[-1])
        plan = make_plan(
            self.suite, attacks, certifiers, threat, aim.name, registry, eps is not None
        )
        return threat, replace(plan, guarded=self.detector is not None, budgets=budgets)


def _check_model(subject: Subject, aim: Aim, plan: Plan) -> None:
    if subject.reading.labels and (plan.access != {"labels"} or aim.target == LEAST_LIKELY):
        raise EpsballError(
            "The model returns class labels, and this run needs scores. Return scores, or choose "
            "an attack with access to labels (--attack), and any target but least-likely."
        )
