"""`epsball.evaluate`."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from epsball.errors import EpsballError
from epsball.evaluation.aiming import LEAST_LIKELY, Aim, choose_aim
from epsball.evaluation.defenses import resolve_defenses
from epsball.evaluation.plan import (
    NO_ATTACKS,
    Plan,
    choose_threat,
    listed,
    make_plan,
    resolve_attacks,
    resolve_certifiers,
)
from epsball.evaluation.preparation import Supplies
from epsball.evaluation.progress import Progress
from epsball.evaluation.result import Result
from epsball.evaluation.run import Run
from epsball.evaluation.setting import opened
from epsball.loading.apart import Apart
from epsball.loading.models import load_surrogate
from epsball.loading.trust import remember
from epsball.methods import Attack, AttackFunction, Certifier, Suite
from epsball.records.folder import RunFolder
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
    if clean_accuracy is not None and not 0 <= clean_accuracy <= 1:
        raise EpsballError(f"clean_accuracy is a fraction such as 0.85, not {clean_accuracy}.")
    with opened(
        model,
        data,
        n=n,
        seed=seed,
        device=device,
        batch_size=batch_size,
        shard_size=shard_size,
        weights=weights,
        weights_key=weights_key,
        trust_code=trust_code,
        mean=mean,
        std=std,
        output=output,
        threshold=threshold,
    ) as setting:
        registry, loaded, examples = setting.registry, setting.loaded, setting.examples
        seed, certifiers = setting.seed, resolve_certifiers(certifier, registry)
        named, aim = resolve_attacks(attacks, registry), choose_aim(target, len(examples), seed)
        attacked = suite is not NO_ATTACKS
        threat = choose_threat(norm, eps, examples.dataset, certifiers, named, attacked)
        plan = make_plan(suite, named, certifiers, threat, aim.name, registry, eps is not None)
        defending = setting.behind(resolve_defenses(listed(defenses), detector, registry))
        defending.check(threat, aim.target is not None, bool(certifiers))
        plan = replace(plan, guarded=detector is not None)
        declared = examples.name and examples.name == loaded.dataset
        if clean_accuracy is None and declared and not (plan.voter or defending):
            clean_accuracy = loaded.clean_accuracy
        described, folder = setting.data, None if out is None else RunFolder(Path(out))
        if folder:
            folder.claim()
        subject = setting.study(defending, aim.highest)
        _check_model(subject, aim, plan)
        apart = Apart(train_data, examples, registry, seed, loaded.inputs, subject.classes)
        surrogate = partial(load_surrogate, loaded.module, registry)
        supplies = Supplies(registry, apart.take, apart.unseen, surrogate, setting.cleanup)
        about_run = described, seed, clean_accuracy, folder, progress
        run = Run(subject, threat, aim, plan, defending, supplies, *about_run)
        for shard in examples.shards(setting.shard_size):
            run.add_shard(*shard)
        home = examples.take(0, 1)[0].device
    about = setting.describe(subject)
    record = run.record(about, setting.shard_size, time.perf_counter() - started)
    result = Result(record, folder.path if folder else None, run.detector, run.shards, home)
    if folder:
        record.save(folder.record_path)
        remember(about.spec)
        if result.artwork is not None:
            result.save_pictures(folder.path)
        if record.detection and record.detection.roc:
            result.plot_roc(folder.path / "roc.png")
    return result


def _check_model(subject: Subject, aim: Aim, plan: Plan) -> None:
    if subject.reading.labels and (plan.access != {"labels"} or aim.target == LEAST_LIKELY):
        raise EpsballError(
            "The model returns class labels, and this run needs scores. Return scores, or choose "
            "an attack with access to labels (--attack), and any target but least-likely."
        )
