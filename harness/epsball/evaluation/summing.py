"""Adds up the shards' outcomes, in their order, into the run's record."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from epsball.errors import EpsballError
from epsball.evaluation.checks import Convergence, check_chance, check_declared
from epsball.evaluation.detection import detection_record
from epsball.evaluation.run import Run
from epsball.evaluation.tally import success_record
from epsball.records.files import file_digest
from epsball.records.outcome import Outcome
from epsball.records.run import (
    Cost,
    CurvePoint,
    DataRecord,
    ModelRecord,
    RunRecord,
    Stage,
    ThreatRecord,
)
from epsball.target.meter import Findings


def record_of(
    run: Run,
    outcomes: Sequence[Outcome],
    model: ModelRecord,
    data: DataRecord,
    shard_size: int,
    detector_file: Path | None,
) -> RunRecord:
    plan, n, findings = run.plan, data.n, _findings(outcomes)
    check_prepared(run, outcomes)
    verdicts, clean = "".join(o.verdicts for o in outcomes), sum(o.clean for o in outcomes)
    check_declared(run.declared_accuracy, clean, n)
    check_chance(findings, clean / n, n, model.classes)
    convergence = Convergence.joined([Convergence(o.convergence, o.late_breaks) for o in outcomes])
    convergence.report(findings, n, n if plan.budgets else verdicts.count("o"), plan.suite.advice())
    if voter := plan.voter:
        name = f"{model.name} under {voter[0]}"
        model = model.model_copy(update={"name": name, "vote": voter[0], "random": False})
        findings.note(
            "vote", f"every figure is for the classifier that '{voter[0]}' makes of the model"
        )
    detection = None
    if run.detector:
        alarms = [o.alarms for o in outcomes if o.alarms]
        digest = file_digest(detector_file) if detector_file else None
        detection = detection_record(alarms, run.detector, digest, findings)
    certifiers = [
        same[0].model_copy(update={"radii": any(record.radii for record in same)})
        for same in zip(*(o.certifiers for o in outcomes), strict=True)
    ]
    proven = any(record.unsupported is None for record in certifiers)
    naive = [o.naive for o in outcomes if o.naive is not None]
    tallies, black_box = [o.tally for o in outcomes], "gradients" not in plan.access
    return RunRecord(
        model=model,
        data=data,
        threat=ThreatRecord(norm=run.threat.spec, eps=run.threat.eps),
        target=run.aim.target,
        suite=plan.suite_record,
        attacks=plan.attack_records,
        certifiers=certifiers,
        defenses=run.defenses.records,
        detection=detection,
        seed=run.seed,
        shard_size=shard_size,
        environment=outcomes[-1].environment,
        clean_accuracy=clean / n,
        robust_accuracy=sum(o.robust for o in outcomes) / n if run.aim.target is None else None,
        naive_accuracy=sum(naive) / n if naive else None,
        success=success_record(tallies, plan.shrinks, black_box) if plan.attacked else None,
        certified_accuracy=verdicts.count("c") / n if proven else None,
        curve=_curve(plan.budgets, outcomes, n, proven),
        flags=list(findings.flags.values()),
        notes=list(findings.notes.values()),
        cost=Cost(**_totals([o.cost for o in outcomes], Cost.model_fields)),
        stages=_stages(stage for o in outcomes for stage in o.stages),
        convergence=list(convergence.curve),
        verdicts=verdicts,
        shards=[o.evidence for o in outcomes if o.evidence],
    )


def check_prepared(run: Run, outcomes: Iterable[Outcome]) -> None:
    if any(outcome.prepared != run.prepared for outcome in outcomes):
        raise EpsballError(
            "The artwork or the detector came out differently for some shards, so they are not one "
            "run. Use one kind of device, and the same threads, throughout."
        )


def _findings(outcomes: Sequence[Outcome]) -> Findings:
    findings = Findings()
    for outcome in outcomes:
        findings.flags |= outcome.flags | findings.flags
        findings.notes |= outcome.notes | findings.notes
    if len({o.environment.model_dump_json(exclude={"batch_size"}) for o in outcomes}) > 1:
        findings.note("mixed", "the shards ran on different devices, threads or versions")
    if len({o.code for o in outcomes}) > 1:
        findings.flag("code-changed", "the model or a method was edited during the run")
    return findings


def _totals(rows: Sequence[object], names: Iterable[str]) -> dict[str, int]:
    return {name: sum(getattr(row, name) for row in rows) for name in names if name != "name"}


def _stages(stages: Iterable[Stage]) -> list[Stage]:
    named: dict[str, list[Stage]] = {}
    for stage in stages:
        named.setdefault(stage.name, []).append(stage)
    return [Stage(name=name, **_totals(same, Stage.model_fields)) for name, same in named.items()]


def _curve(
    budgets: Sequence[float], outcomes: Sequence[Outcome], n: int, proven: bool
) -> list[CurvePoint]:
    points = list(zip(*(o.curve for o in outcomes), strict=True))
    # Only a random model's figures can rise, by the luck of its draws.
    start = sum(o.clean for o in outcomes)
    _, *robust = accumulate((sum(r for r, _ in point) for point in points), min, initial=start)
    return [
        CurvePoint(
            eps=eps,
            robust_accuracy=standing / n,
            certified_accuracy=sum(c for _, c in point) / n if proven else None,
        )
        for eps, standing, point in zip(budgets, robust, points, strict=True)
    ]
