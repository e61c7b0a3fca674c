"""`epsball.verify`: checks a stored run again, trusting nothing in it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.fitted import FittedDetector
from epsball.errors import EpsballError, some
from epsball.evaluation.aiming import recorded_goal
from epsball.evaluation.defenses import recorded_defenses
from epsball.evaluation.plan import Certifiers, listed, voter_of
from epsball.evaluation.referee import FRESH_DRAWS, chance_unbroken, fresh_draws, share_of, standing
from epsball.evaluation.reproving import Reprover, recorded_certifiers
from epsball.evaluation.shard import blamed_on
from epsball.evaluation.stored import recorded_model
from epsball.goals import Goal
from epsball.loading.examples import Examples, load_examples
from epsball.loading.models import load_model, model_digest
from epsball.methods import Certifier, VotingCertifier
from epsball.records.folder import RunFolder
from epsball.records.run import ModelRecord, RunRecord
from epsball.registry import Registry
from epsball.target.borrow import borrowed, choose_device, exact_arithmetic
from epsball.target.subject import Subject
from epsball.threat.props import build_threat

STANDARD_ERRORS = 4.5
"""How far a random model's accuracy may move on new draws. Honest runs fail once in 100,000."""
Shards = Callable[[int], dict[str, Tensor]]


@dataclass
class Verification:
    """What `verify` measured. It is true when the run holds."""

    n: int
    tolerance: float
    """A verdict may miss by this share of the example's largest logit, which is rounding."""
    clean_accuracy: float = 0.0
    robust_accuracy: float | None = None
    """None for a targeted run. Where no attack ran, only certified examples count."""
    attacked: bool = True
    success_rate: float = 0.0
    breaks: int = 0
    """How many adversarial inputs were confirmed."""
    certificates: int | None = None
    """How many certificates were confirmed; None if they were not checked."""
    statistical: bool = False
    problems: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What of a curve, below its largest budget, was taken on trust."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(
    run: str | os.PathLike[str],
    model: object = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    data: object = None,
    certifier: Sequence[str | Certifier] | str | Certifier | None = None,
    certificates: bool = True,
    defenses: object = None,
    detector: object = None,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
) -> Verification:
    """Checks a run's digests, and scores every clean and adversarial input again.

    Args:
        run: The folder that `evaluate` wrote.
        model: The model, if the record cannot load it or it has moved.
        weights: The weights file, if it has moved.
        trust_code: Run the `file.py:callable` or `.pt2` file that someone else's record names.
        data: The run's registered data set, if its folder has moved.
        certifier: What to check the certificates with; by default the run's own certifiers.
        certificates: False skips the certificates, whose check can cost as much as their proof.
        defenses: The run's transformations, if they are not registered.
        detector: The run's `Detector`, if it is not registered. Its fit is read from the folder.
        device: A GPU by default, where there is one.
        batch_size: The most images in one call of the model.
    """
    folder, registry, chosen = RunFolder(Path(run)), Registry(), choose_device(device)
    record = folder.read_record()
    folder.read_shards(record)  # For its checks. The inputs are read one shard at a time.
    shards = lru_cache(1)(folder.read_shard)
    needed = record.model.vote or (certificates and record.certified_accuracy is not None)
    certifiers = recorded_certifiers(record, certifier, registry) if needed else []
    if bool(voter_of(certifiers)) != bool(record.model.vote):
        raise EpsballError("That certifier is for another classifier than this run's.")
    defending = recorded_defenses(record, folder, listed(defenses), detector, registry)
    with exact_arithmetic(chosen), seeds.forked(chosen, record.seed, "setup"):
        module = defending.around(_load(record.model, model, weights, trust_code, registry))
        data = (data or record.data.name) if record.data.name else _StoredData(shards, record)
        examples = load_examples(data, record.data.n, registry)
        if examples.survey(record.shard_size)[0] != record.data.digest:
            raise EpsballError("The data does not match its digest in the record.")
        x, y = examples.take(0, 64)
        with borrowed(module, chosen) as module, seeds.forked(chosen, record.seed, "verify"):
            subject = defending.examine(
                module,
                x.to(chosen),
                y.to(chosen),
                classes=record.model.classes,
                batch_size=batch_size,
                output=record.model.output,
                threshold=record.model.threshold,
            )
            if isinstance(defending.detector, FittedDetector):
                subject = defending.detector.guarding(subject, x[:2].to(chosen))
            with blamed_on("the model"):
                return _replay(record, subject, examples, shards, certifiers, certificates)


def _load(
    about: ModelRecord,
    model: object,
    weights: str | os.PathLike[str] | None,
    trust_code: bool,
    registry: Registry,
) -> torch.nn.Module:
    model, keywords = recorded_model(about, model, weights, trust_code, registry)
    module = load_model(model, registry, **keywords).module
    if model_digest(module) != about.digest:
        raise EpsballError("The model's weights do not match their digest in the record.")
    return module


class _StoredData:
    """The clean examples that a run's shards hold, as a torch `Dataset`."""

    def __init__(self, shards: Shards, record: RunRecord) -> None:
        self._shards, self._size, self._n = shards, record.shard_size, record.data.n

    def __len__(self) -> int:
        return self._n

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        number, place = divmod(row, self._size)
        return self._shards(number)["x"][place], self._shards(number)["y"][place]


def _replay(
    record: RunRecord,
    subject: Subject,
    examples: Examples,
    shards: Shards,
    certifiers: Certifiers,
    certificates: bool,
) -> Verification:
    threat, n = build_threat(record.threat.norm, record.threat.eps), record.data.n
    voter, proven = voter_of(certifiers), record.certified_accuracy is not None
    found = Verification(n, subject.rounding, statistical=subject.random or bool(voter))
    found.attacked, first = record.attacked, shards(0)
    reprover = Reprover(certifiers, subject, threat, record.seed)
    faults: dict[str, list[int]] = {}
    clean = robust = successes = 0.0
    tried, distances = 0, list[float]()
    for number, (x, y) in enumerate(examples.shards(record.shard_size)):
        start = number * record.shard_size
        x, y = x.to(subject.device), y.to(subject.device)
        goal = recorded_goal(record, y, shards(number))
        # Every shard is held to the first one's artwork.
        staged = threat.restored(first, x).staged(x, seeds.portable(record.seed, number, "poses"))
        stored = shards(number)["adversarial"].to(subject.device)
        letters = record.verdicts[start : start + len(x)]
        wrong, broken, certified = (
            torch.tensor([letter == verdict for letter in letters], device=x.device)
            for verdict in "mbc"
        )
        counted = ~wrong & goal.applies
        tried += int(counted.sum())
        checks = {
            "stored inputs are outside the threat": ~staged.allows(x, stored),
            "breaks are of their target's own class": broken & ~goal.applies,
            "examples are recorded as certified, but no certifier ran": certified & (not proven),
        }
        if proven and certificates:
            radius = shards(number)["radius"].to(subject.device)
            unproven = reprover.unproven(number, x, goal.labels, certified, radius)
            checks["certificates could not be shown again"] = unproven
            found.certificates = (found.certificates or 0) + int((certified & ~unproven).sum())
        if subject.random and not voter:
            right = share_of(fresh_draws(subject, x), goal.correct)
            held = standing(goal, right, chance_unbroken(subject, stored, goal))
            clean += float(right.sum())
            robust += float(held.sum())
            successes += float((1 - held[counted]).sum())
            found.breaks += int(broken.sum())
        else:
            if voter:
                before, after = (_vote(voter[1], subject, inputs, goal) for inputs in (x, stored))
            else:
                before, after = margins(subject, x, stored, goal)
            checks |= {
                "examples recorded as misclassified are correct": wrong & (before > 1),
                "examples recorded as correct are misclassified": ~wrong & (before < -1),
                "recorded breaks are classified correctly"
                + " or detected" * bool(record.detection): broken & (after > 1),
                "examples recorded as robust are broken": counted & ~broken & (after < -1),
            }
            if not voter:
                true = staged.distance(x, stored).where(broken, torch.inf).masked_fill(wrong, 0)
                noted = shards(number)["distance"].to(true)
                checks["stored distances are not those of the inputs"] = ~noted.isclose(
                    true, 1e-9, 0
                )
                distances += noted.tolist()
            # Within rounding, the recorded verdict stands.
            correct = torch.where(before.abs() <= 1, ~wrong, before > 0)
            holds = correct & torch.where(after.abs() <= 1, ~wrong & ~broken, after > 0)
            clean += int(correct.sum())
            robust += int((holds if record.attacked else holds & certified).sum())
            found.breaks += int((broken & ~holds).sum())
            successes += int((counted & ~holds).sum())
        for fault, rows in checks.items():
            faults.setdefault(fault, []).extend((rows.nonzero()[:, 0] + start).tolist())
    found.clean_accuracy, found.success_rate = clean / n, successes / max(1, tried)
    found.robust_accuracy = robust / n if record.target is None else None
    found.problems = [
        f"{len(rows)} {fault} (numbers {some(map(str, rows))})"
        for fault, rows in faults.items()
        if rows
    ]
    if record.success and not found.problems:
        rate = record.success.rate if record.model.random else found.success_rate
        if (record.success.examples, record.success.rate) != (tried, rate):
            found.problems.append("the success rate does not follow from the verdicts")
    for point in record.curve if distances and record.attacked else []:
        if point.robust_accuracy != sum(distance > point.eps for distance in distances) / n:
            found.problems.append(f"the curve at {point.eps:g} does not follow from the distances")
    if record.curve:
        found.unchecked += ["certified points"] * proven + ["robust points"] * (not distances)
    if (subject.random and not voter) or record.model.random:
        found.problems += _compare_accuracies(record, found)
    return found


def margins(subject: Subject, x: Tensor, stored: Tensor, goal: Goal) -> tuple[Tensor, Tensor]:
    """The clean and attacked margins, in units of the rounding tolerance."""
    moved = (stored != x).flatten(1).any(1)
    clean = subject.reading.logits(subject.scores(x))
    attacked = clean.clone()
    attacked[moved] = subject.reading.logits(subject.scores(stored[moved]))
    size = torch.cat([clean, attacked], 1).nan_to_num(0, 0, 0).abs().amax(1)
    unit = subject.rounding * size
    # With all logits zero there is no rounding, and the tie is plain.
    before, after = goal.clean_margin(clean) / unit, goal.margin(attacked) / unit
    return before.nan_to_num(-torch.inf), after.where(~after.isnan(), 2.0 - 4 * goal.met(attacked))


def _vote(voter: VotingCertifier, subject: Subject, x: Tensor, goal: Goal) -> Tensor:
    """A new vote as a margin, where 0 lets the recorded verdict stand.

    A close vote may abstain in one run and not in the next, so only a win for another class counts.
    """
    winner = voter.predict(subject.scores, x)
    return -2.0 * ((winner != goal.labels) & (winner >= 0))


def _compare_accuracies(record: RunRecord, found: Verification) -> list[str]:
    figures = [("clean accuracy", found.clean_accuracy, record.clean_accuracy, found.n)]
    if found.robust_accuracy is not None and record.robust_accuracy is not None:
        figures.append(("robust accuracy", found.robust_accuracy, record.robust_accuracy, found.n))
    elif success := record.success:
        figures.append(("success rate", found.success_rate, success.rate, max(1, success.examples)))
    # Two independent means of draws, each with a variance of at most a quarter.
    spread = STANDARD_ERRORS * (2 * 0.25 / FRESH_DRAWS) ** 0.5 if found.statistical else 1e-9
    return [
        f"the {kind} is {measured:.2%} on new draws, but {claimed:.2%} in the record"
        for kind, measured, claimed, n in figures
        if abs(measured - claimed) > spread / n**0.5
    ]
