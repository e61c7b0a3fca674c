"""`epsball.evaluate`."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path

import torch

from epsball import seeds
from epsball.errors import EpsballError
from epsball.evaluation.aiming import LEAST_LIKELY, Aim, choose_aim
from epsball.evaluation.defenses import resolve_defenses
from epsball.evaluation.plan import (
    NO_ATTACKS,
    Plan,
    choose_threat,
    default_shard_size,
    listed,
    make_plan,
    resolve_attacks,
    resolve_certifiers,
)
from epsball.evaluation.preparation import Supplies
from epsball.evaluation.progress import Progress
from epsball.evaluation.result import Result
from epsball.evaluation.run import Run
from epsball.loading.apart import Apart
from epsball.loading.examples import load_examples
from epsball.loading.models import load_model, load_surrogate, model_digest
from epsball.loading.trust import remember
from epsball.methods import Attack, AttackFunction, Certifier, Suite
from epsball.records.folder import RunFolder
from epsball.records.run import DataRecord, ModelRecord
from epsball.registry import Registry
from epsball.target.borrow import borrowed, choose_device, exact_arithmetic
from epsball.target.subject import Subject

AttackSpec = str | Attack | AttackFunction


def evaluate(
    model: object,
    data: object = None,
    *,
    norm: str | None = None,
    eps: float | str | None = None,
    target: object = None,
    suite: str | Suite | None = None,
    attacks: Sequence[AttackSpec] | AttackSpec | None = None,
    certifier: Sequence[str | Certifier] | str | Certifier | None = None,
    defenses: object = None,
    detector: object = None,
    n: int | None = None,
    train_data: object = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    out: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    weights_key: str | None = None,
    trust_code: bool = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    output: str | int | None = None,
    threshold: float | None = None,
    clean_accuracy: float | None = None,
    shard_size: int | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Result:
    """Measures a classifier's clean accuracy, and its accuracy under attack.

    Args:
        model: An `nn.Module` from images in [0, 1] to logits, a registered name,
            `file.py:callable`, `package.module:callable`, a training run's folder, an `.onnx` or
            `.pt2` file, or a plain function from tensors or numpy arrays to scores or labels.
        data: A registered name, a pair (images, labels), a torch `Dataset`, or the path of an
            `.npz`, a CSV or a folder of class folders. It defaults to the data set
            that a registered model declares.
        norm: `Linf`, `L2`, `L1`, `L0`, `L0-pixels`, `patch` or `texture`. It defaults to the data
            set's track, and otherwise to `Linf`.
        eps: The budget in pixel units, such as `0.3` or `"8/255"`.
        target: The class that a break must reach: a number, `random`, `least-likely`, or a tensor
            with one for each example. The result then has a success rate and no robust accuracy.
        suite: The schedule of attacks; `standard` by default.
        attacks: Attacks to run in turn, in place of a suite.
        certifier: One or several, which add a proven lower bound.
        defenses: Transformations to put in front of the model, in the order that they act: names,
            `Transformation`s, or functions from images to images.
        detector: A name, a `Detector`, an earlier run's `result.detector`, or its saved file. A
            break must then pass it, and a rejected clean image is an error.
        n: Evaluate the first `n` examples; all by default.
        train_data: Other examples, for a method that prepares on some. By default the data set's
            training split, or else the examples beyond `n`.
        seed: Fixes every draw, the model's included.
        device: A GPU by default, where there is one.
        batch_size: The most images in one call of the model; by default it suits the model's size.
        out: A folder for the record and the adversarial inputs.
        weights: A checkpoint to load into a named model.
        weights_key: Which entry of that checkpoint to load, when it holds several.
        trust_code: Open a `torch.export` archive, which can run code.
        mean: With `std`, the normalisation to put in front of the model.
        std: See `mean`.
        output: The key or position of the logits, when the model returns several things.
        threshold: For a model with one output, the value above which the class is 1.
        clean_accuracy: What the model is known to score. A run that is far from it stops.
        shard_size: How many examples are attacked together; by default it suits the image size.
        progress: Called a few times a second with a `Progress`.
    """
    started = time.perf_counter()
    _check_numbers(seed, clean_accuracy, threshold, batch_size=batch_size, shard_size=shard_size)
    if weights_key is not None and weights is None:
        raise EpsballError("A weights key needs a weights file (--weights).")
    seed, registry, chosen = int(seed), Registry(), choose_device(device)
    with exact_arithmetic(chosen), seeds.forked(chosen, seed, "setup"):
        loaded = load_model(
            model,
            registry,
            weights=weights,
            weights_key=weights_key,
            mean=mean,
            std=std,
            trust_code=trust_code,
        )
        if data is None and (data := loaded.dataset) is None:
            names = ", ".join(claim.name for claim in registry.claims("datasets"))
            raise EpsballError(f"Name the data to evaluate on (--dataset): {names}, or a path.")
        examples = load_examples(data, n, registry, framing=loaded.inputs)
        certifiers = resolve_certifiers(certifier, registry)
        named, aim = resolve_attacks(attacks, registry), choose_aim(target, len(examples), seed)
        attacked = suite is not NO_ATTACKS
        threat = choose_threat(norm, eps, examples.dataset, certifiers, named, attacked)
        plan = make_plan(suite, named, certifiers, threat, aim.name, registry, eps is not None)
        defending = resolve_defenses(listed(defenses), detector, registry)
        defending.check(threat, aim.target is not None, bool(certifiers))
        plan = replace(plan, guarded=detector is not None)
        declared = examples.name and examples.name == loaded.dataset
        if clean_accuracy is None and declared and not (plan.voter or defending):
            clean_accuracy = loaded.clean_accuracy
        shape = examples.take(0, 1)[0].shape[1:]
        shard_size = int(shard_size or default_shard_size(shape.numel()))
        digest, highest_label = examples.survey(shard_size)
        folder = None if out is None else RunFolder(Path(out))
        if folder:
            folder.claim()
        x, y = examples.take(0, 64)
        weights_digest = model_digest(loaded.module)
        behind = weights_digest, loaded.origin.get("mean"), loaded.origin.get("std")
        defending = replace(defending, behind=behind)
        with borrowed(defending.around(loaded.module), chosen) as module, ExitStack() as cleanup:
            subject = defending.examine(
                module,
                x.to(chosen),
                y.to(chosen),
                classes=examples.dataset.classes if examples.dataset else None,
                fewest_classes=max(highest_label, aim.highest) + 1,
                batch_size=batch_size and int(batch_size),
                output=output,
                threshold=threshold,
            )
            examples.check_classes(subject.classes)
            _check_model(subject, highest_label, aim, plan)
            described = DataRecord(
                name=examples.name, n=len(examples), shape=list(shape), digest=digest
            )
            apart = Apart(train_data, examples, registry, seed, loaded.inputs, subject.classes)
            surrogate = partial(load_surrogate, loaded.module, registry)
            supplies = Supplies(registry, apart.take, apart.unseen, surrogate, cleanup)
            about_run = described, seed, clean_accuracy, folder, progress
            run = Run(subject, threat, aim, plan, defending, supplies, *about_run)
            for shard in examples.shards(shard_size):
                run.add_shard(*shard)
    about = ModelRecord(
        **loaded.origin,
        output=subject.reading.key,
        threshold=subject.reading.threshold,
        digest=weights_digest,
        classes=subject.classes,
        random=subject.random,
    )
    record = run.record(about, shard_size, time.perf_counter() - started)
    result = Result(record, folder.path if folder else None, run.detector, run.shards, x.device)
    if folder:
        record.save(folder.record_path)
        remember(about.spec)
        if result.artwork is not None:
            result.save_pictures(folder.path)
        if record.detection and record.detection.roc:
            result.plot_roc(folder.path / "roc.png")
    return result


def _check_model(subject: Subject, highest_label: int, aim: Aim, plan: Plan) -> None:
    for what, highest in (("labels", highest_label), ("targets", aim.highest)):
        if highest >= subject.classes:
            raise EpsballError(
                f"The {what} go up to {highest}, but the model has only {subject.classes} classes, "
                "numbered from 0."
            )
    if subject.reading.labels and (plan.access != {"labels"} or aim.target == LEAST_LIKELY):
        raise EpsballError(
            "The model returns class labels, and this run needs scores. Return scores, or choose "
            "an attack with access to labels (--attack), and any target but least-likely."
        )


def _check_numbers(
    seed: object, clean_accuracy: float | None, threshold: float | None, **counts: object
) -> None:
    if not isinstance(seed, Integral):
        raise EpsballError(f"The seed must be a whole number, but it is {seed!r}.")
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and int(count) >= 1):
            raise EpsballError(f"{name} must be a whole number of at least 1, but it is {count!r}.")
    if clean_accuracy is not None and not 0 <= clean_accuracy <= 1:
        raise EpsballError(f"clean_accuracy is a fraction such as 0.85, not {clean_accuracy}.")
    if threshold is not None and not math.isfinite(threshold):
        raise EpsballError(f"The threshold must be finite, but it is {threshold}.")
