"""Learns how a model behaves from a few calls, before any attack."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from epsball import limits, seeds
from epsball.errors import EpsballError, brief
from epsball.target.borrow import tensors_of
from epsball.target.meter import Chunker, Findings
from epsball.target.outputs import Reading, as_rows, choose_part, parts_of
from epsball.target.subject import Subject

SAMPLE = 4
REPEATS = 48
"""Calls to wait for a changed output, from a model that draws random numbers."""
ACTIVATION_BYTES = {"cpu": (8 * 2**20, 96 * 2**20), "cuda": (4 * 2**30, 4 * 2**30)}
"""What the default batch holds: as a rule, and at most, to reach `FULL_BATCH` images.

The first is about what a CPU caches, and what any GPU can spare.
"""
FULL_BATCH = 32
BATCH_LIMITS = {"cpu": (2, 500), "cuda": (2, 1000)}


class TryAgain(Exception):
    """A model's first call failed, and it will take its input in another form the next time."""


def examine(
    module: nn.Module,
    x: Tensor,
    y: Tensor,
    *,
    classes: int | None = None,
    fewest_classes: int = 2,
    batch_size: int | None = None,
    output: str | int | None = None,
    threshold: float | None = None,
) -> Subject:
    """Studies a frozen `module` on the first examples, which are on the run's device.

    A model that returns only labels is taken to have `classes`, or else `fewest_classes`.
    """
    floats = [t.dtype for t in tensors_of(module) if t.is_floating_point()]
    findings = Findings()
    chunker = Chunker(batch_size or SAMPLE, findings)
    subject = Subject(module, x.device, floats[0] if floats else x.dtype, chunker, findings)
    noise = x.new_empty(1, *x.shape[1:]).uniform_(generator=seeds.generator(x.device, "probe"))
    sample = torch.cat([x[: SAMPLE - 1], noise])
    try:
        before = seeds.fingerprint(x.device)
        try:
            tables, held = _first_call(subject, sample)
        except TryAgain:
            tables, held = _first_call(subject, sample)
        draws = seeds.fingerprint(x.device) != before
        evidence = _first_call(subject, x[:64])[0] if len(tables) > 1 else tables
        key = choose_part(evidence, y[:64], classes, None if output is None else str(output))
        if len(tables) > 1 and output is None and key != "logits":
            findings.note("output", f"part {key} of the model's output was read as the logits")
        if tables[key].shape[1] == 1 and not tables[key].is_floating_point():
            subject.classes = classes or max(2, fewest_classes)
            limits.CLASSES.check(subject.classes, f"The label {subject.classes - 1}")
            subject.reading = Reading(key, labels=subject.classes)
        else:
            _read(subject, sample, key, tables[key], threshold)
        _check_classes(subject, classes)
        find_dependence(subject, sample, subject.reading.table(tables[key]), draws)
    except EpsballError:
        raise
    except Exception as error:
        raise EpsballError(
            f"The model failed on images of shape {tuple(x.shape[1:])}: {brief(error)}"
        ) from error
    if subject.coupled:
        chunker.size = 1
    elif batch_size is None and "out-of-memory" not in findings.notes:
        low, high = BATCH_LIMITS[x.device.type]
        usual, most = (size // held for size in ACTIVATION_BYTES[x.device.type])
        chunker.size = max(low, min(FULL_BATCH, most), min(high, usual))
    return subject


def _first_call(subject: Subject, x: Tensor) -> tuple[dict[str | None, Tensor], int]:
    """The parts of the output that could be logits, and the bytes of activations an image."""
    keys: list[str | None] = []
    sizes: list[int] = []

    def weigh(module: nn.Module, inputs: object, result: object) -> None:
        if isinstance(result, Tensor):
            sizes.append(result.nbytes)

    def work(rows: slice) -> tuple[Tensor, ...]:
        given = x[rows].to(subject.dtype, copy=True)
        subject.overwrites_input = False
        parts = parts_of(subject.call(given))
        subject.overwrites_input = not torch.equal(given, x[rows].to(subject.dtype))
        found = {key: as_rows(part, len(given)) for key, part in parts.items()}
        keys[:] = [key for key, table in found.items() if table is not None]
        return tuple(table.clone() for table in found.values() if table is not None)

    leaves = [m for m in subject.module.modules() if not any(True for _ in m.children())]
    hookable = [m for m in leaves if not isinstance(m, torch.jit.ScriptModule)]
    hooks = [module.register_forward_hook(weigh) for module in hookable]
    try:
        with torch.no_grad():
            tables = subject.chunker.map(len(x), work)
    finally:
        for hook in hooks:
            hook.remove()
    # A model without visible layers is taken to be a mid-sized convolutional one.
    held = sum(sizes) + x.nbytes if len(hooks) > 1 else 200 * x.nbytes
    return dict(zip(keys, tables, strict=True)), held // len(x)


def _read(
    subject: Subject, sample: Tensor, key: str | None, table: Tensor, threshold: float | None
) -> None:
    subject.reading = Reading(key)
    subject.classes = max(table.shape[1], 2)
    limits.CLASSES.check(subject.classes, f"A model with {subject.classes:,} outputs")
    bounded = _in_unit_range(table)
    if table.shape[1] > 1:
        if threshold is not None:
            raise EpsballError(f"A threshold needs one output, but the model has {table.shape[1]}.")
        sums = table.float().sum(1)
        probabilities = bounded and bool(((sums - 1).abs() < 1e-4 + subject.rounding).all())
    else:
        # A small logit can lie in [0, 1] on a few images, but not on wild inputs as well.
        with suppress(Exception):
            wild = torch.cat([sample, 1 - sample, sample * 100, sample * -100])
            bounded = bounded and _in_unit_range(subject.scores(wild).nan_to_num(0.5))
        probabilities = bounded
        if threshold is None:
            threshold = 0.5 if probabilities else 0.0
        subject.findings.note(
            "one-output", f"the class is 1 where the output exceeds {threshold:g}"
        )
    subject.reading = replace(subject.reading, threshold=threshold, probabilities=probabilities)
    if probabilities:
        subject.findings.flag(
            "probabilities", "the model returns probabilities, so attacks searched on their logs"
        )


def _in_unit_range(table: Tensor) -> bool:
    return bool(((table >= 0) & (table <= 1)).all())


def _check_classes(subject: Subject, classes: int | None) -> None:
    if classes not in (None, subject.classes):
        outputs = f"{subject.classes} logits" if subject.reading.threshold is None else "one output"
        raise EpsballError(
            f"The model has {outputs}, but the data set has {classes} classes. "
            "Check that they belong together."
        )


def find_dependence(subject: Subject, sample: Tensor, scores: Tensor, draws: bool) -> None:
    """Finds out whether an output depends on chance, or on the rest of its batch."""
    repeats = REPEATS if draws else 1
    subject.random = not all(subject.agrees(scores, subject.scores(sample)) for _ in range(repeats))
    if subject.random:
        subject.findings.flag(
            "random", "the model is random, so accuracy is the mean chance over fresh draws"
        )
        return
    alone = torch.cat([subject.scores(sample[[row]]) for row in (0, -1)])
    subject.coupled = not subject.agrees(scores[[0, -1]], alone)
    if subject.coupled:
        subject.findings.flag(
            "batch-dependent",
            "an output depends on the other images in its batch, so each image was run alone",
        )
