"""Works out a run's terms, so that a folder is resumed only by the run that began it."""

import os
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.fitted import FittedDetector
from epsball.evaluation.aiming import Aim
from epsball.evaluation.defenses import Defenses
from epsball.evaluation.plan import Plan
from epsball.evaluation.setting import SAMPLE, Setting
from epsball.loading.examples import load_examples
from epsball.loading.source import source_digest
from epsball.options import values
from epsball.records.files import file_digest
from epsball.records.terms import Settings, Terms, digest_of
from epsball.target.subject import Subject
from epsball.threat.ball import Threat

PROBED_SCORES = 16


def terms_of(
    setting: Setting,
    subject: Subject,
    threat: Threat,
    aim: Aim,
    plan: Plan,
    defenses: Defenses,
    train_data: object,
) -> Terms:
    model, data, detector = setting.describe(subject), setting.data, defenses.detector
    fitted = detector if isinstance(detector, FittedDetector) else None
    methods = {
        "suite": [(plan.name, plan.suite)] if plan.suite_record else [],
        "attack": plan.attacks,
        "certifier": plan.certifiers,
        "defense": defenses.transformations,
        "detector": [(fitted.name, fitted.detector)] if fitted else [detector] * bool(detector),
    }
    named: list[tuple[str, object]] = [pair for kind in methods.values() for pair in kind]  # type: ignore[attr-defined]
    settings: Settings = {
        **model.model_dump(include={"mean", "std", "output", "threshold"}),
        "the weights": model.digest,
        "n": data.n,
        "dataset": data.name,
        "the examples": data.digest,
        "norm": threat.spec,
        "budgets": list(plan.budgets) or None,
        "eps": threat.eps if plan.fixed else None,
        "target": aim.target,
        "seed": setting.seed,
        "the targets": tensors_digest({} if aim.each is None else {"": aim.each}),
        **{kind: " + ".join(map(_spelt, pairs)) or None for kind, pairs in methods.items()},  # type: ignore[call-overload]
        "suite version": plan.suite_record.version if plan.suite_record else None,
        "the files that the options name": digest_of([_files(method) for _, method in named]),
        "the detector's fitted values": tensors_digest(fitted.state if fitted else {}),
        "the training examples": _sample_digest(setting, train_data),
        "shard_size": setting.shard_size,
        "batch_size": setting.batch_size,
    }
    if subject.random:  # Its draws, and so the probe, differ between kinds of device.
        settings["device"] = subject.device.type
    code = {"the model": source_digest(setting.loaded.module.modules())}
    # A suite's version stands for its code.
    code |= {f"'{n}'": source_digest([m]) for n, m in named if m is not plan.suite}
    return Terms(settings=settings, probe=_probe(setting, subject), code=code)


def tensors_digest(tensors: dict[str, Tensor]) -> str:
    plain = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    return digest_of(safetensors.torch.save(plain).hex())


def _spelt(pair: tuple[str, object]) -> str:
    """Unlike `options.written`, it keeps every digit."""
    given = ",".join(f"{key}={v}" for key, v in values(pair[1]).items() if v is not None)
    return f"{pair[0]}:{given}" if given else pair[0]


def _files(method: object) -> list[str]:
    texts = [value for value in values(method).values() if isinstance(value, str)]
    return [file_digest(Path(text)) for text in texts if os.path.isfile(text)]  # noqa: PTH113


def _sample_digest(setting: Setting, data: object) -> str | None:
    """Of the size and the first examples, since a training set can take hours to read."""
    if data is None:
        return None
    examples = load_examples(data, None, setting.registry, "train", setting.loaded.inputs)
    x, y = examples.take(0, SAMPLE)
    return f"{len(examples)} {tensors_digest({'x': x, 'y': y})}"


def _probe(setting: Setting, subject: Subject) -> list[float]:
    """Empty where the digits cannot be compared: in half precision, or with unseeded draws."""
    x = setting.examples.take(0, 2)[0].cpu()
    noise = torch.empty_like(x).uniform_(generator=seeds.portable("terms"))
    sample, readings = torch.cat([x, noise]).to(subject.device), []
    for _ in range(1 + subject.random):
        with seeds.forked(subject.device, "terms"):
            readings.append(subject.scores(sample)[:, :PROBED_SCORES].nan_to_num(0, 0, 0))
    comparable = subject.dtype.itemsize >= 4 and readings[0].equal(readings[-1])
    return readings[0].flatten().tolist() * comparable
