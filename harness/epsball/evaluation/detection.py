"""How a detector does against an attack that ignores it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from epsball.defending.fitted import FittedDetector
from epsball.defending.guard import Undetected
from epsball.records.outcome import Alarms
from epsball.records.plots import COLUMN, plotted
from epsball.records.run import DetectionRecord, RunRecord
from epsball.target.meter import Findings

ROC_POINTS = 100
STANDARD_ERRORS = 3.5


def alarms_of(goal: Undetected, clean: Tensor, noisy: Tensor, attacked: Tensor) -> Alarms:
    """Clean and noisy images are negatives, and successful attacks positives."""
    return Alarms(
        clean=goal.alarm(clean).tolist(),
        noisy=goal.alarm(noisy[goal.class_margin(noisy) > 0]).tolist(),
        attacked=goal.alarm(attacked[goal.class_margin(attacked) <= 0]).tolist(),
    )


def detection_record(
    alarms: Sequence[Alarms], fitted: FittedDetector, digest: str | None, findings: Findings
) -> DetectionRecord:
    clean, noisy, attacked = (
        np.concatenate([getattr(shard, kind) for shard in alarms]) for kind in Alarms.model_fields
    )
    asked, rate = fitted.detector.false_alarm, float((clean > 0).mean())
    error = math.sqrt(asked * (1 - asked) * (1 / len(clean) + 1 / fitted.calibration.images))
    if rate > asked + STANDARD_ERRORS * error + 1 / len(clean):
        findings.flag(
            "false-alarms",
            f"the detector rejects {rate:.1%} of these clean images, not {asked:.1%}. "
            "Its threshold was set on images unlike them, such as the model's training set",
        )
    record = DetectionRecord(
        **dict(fitted.method),
        layers=fitted.layers,
        digest=digest,
        false_alarm_rate=rate,
        attacks=len(attacked),
    )
    if len(attacked):
        from sklearn.metrics import auc, roc_curve

        scores = np.concatenate([attacked, clean, noisy])
        false, true, _ = roc_curve(np.arange(len(scores)) < len(attacked), scores)
        shown = np.unique(np.linspace(0, len(false) - 1, ROC_POINTS).round().astype(int))
        record.auroc, record.detection_rate = (
            float(auc(false, true)),
            float((attacked > 0).mean()),
        )
        record.roc = list(zip(false[shown].tolist(), true[shown].tolist(), strict=True))
    return record


def plot_roc(record: RunRecord, path: Path) -> None:
    assert record.detection is not None
    found = record.detection
    with plotted(path, (COLUMN, COLUMN), f"{found.name} on {record.model.name}") as axes:
        axes.plot(*(100 * np.array(found.roc).T), label=f"AUROC {found.auroc:.3f}", clip_on=False)
        axes.plot([0, 100], [0, 100], ":", color="grey", label="Chance")
        axes.set(xlabel="False alarms on clean and noisy images (%)", xlim=(0, 100))
        axes.set(ylabel="Detected, of PGD that ignores the detector (%)", ylim=(0, 100))
        axes.legend(loc="lower right")
