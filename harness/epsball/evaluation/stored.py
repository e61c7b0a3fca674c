"""A finished run's result, model and data, as its record names them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, TensorDataset

from epsball.defending.fitted import FittedDetector
from epsball.errors import EpsballError
from epsball.evaluation.aiming import recorded_goal
from epsball.evaluation.defenses import Defenses, recorded_defenses
from epsball.evaluation.plan import listed, voter_of
from epsball.evaluation.reproving import recorded_certifiers
from epsball.evaluation.result import Result
from epsball.evaluation.setting import Setting, opened
from epsball.evaluation.voting import one_vote
from epsball.goals import Goal
from epsball.loading.models import names_code
from epsball.loading.specs import split_model, with_own
from epsball.loading.trust import remembered
from epsball.records.contents import contents
from epsball.records.folder import RunFolder
from epsball.records.run import ModelRecord
from epsball.registry import Registry
from epsball.target.subject import Subject


def is_run(thing: object) -> bool:
    """Whether it is a `Result`, or the folder of an evaluation, finished or not."""
    if not isinstance(thing, str | os.PathLike):
        return isinstance(thing, Result)
    folder = _folder(thing)
    return any(map(os.path.exists, (folder.record_path, folder.shard_path(0).parent)))


def finished_folder(run: object) -> RunFolder:
    """The folder of a finished evaluation, given as itself or by its record."""
    if not isinstance(run, str | os.PathLike):
        raise EpsballError(f"A run is a folder or a Result, not {type(run).__name__}.")
    folder = _folder(run)
    if not os.path.isdir(folder.path):  # noqa: PTH112
        raise EpsballError(f"{folder.path} is not a finished run: there is no such folder.")
    if not folder.record_path.exists() and (held := contents(folder.path)):
        raise EpsballError(f"{folder.path} is not a finished run of evaluate: it holds {held}.")
    return folder


def _folder(run: str | os.PathLike[str]) -> RunFolder:
    around = RunFolder((path := Path(run)).parent)
    return around if around.record_path == path and os.path.isfile(path) else RunFolder(path)  # noqa: PTH113


def read_run(run: Any) -> Result:
    """The result in a run folder, or `run` itself if it is one."""
    if isinstance(run, Result):
        return run
    record = (folder := finished_folder(run)).read_record()
    return Result(record, folder.path, None, folder.read_shards(record), torch.device("cpu"))


def recorded_model(
    about: ModelRecord,
    model: object,
    weights: str | os.PathLike[str] | None,
    trust_code: bool,
    registry: Registry,
) -> tuple[object, dict[str, Any]]:
    """The model to load and its keywords. `model` and `weights` stand for the record's own."""
    model, own = with_own(model, weights=weights)
    weights = own["weights"]
    if model is None:
        if about.spec is None:
            raise EpsballError("This run was made from a model object. Give that model (--model).")
        trust_code = trust_code or remembered(about.spec)
        bare = str(split_model(about.spec)[0])
        if any(names_code(spec, registry) for spec in (about.spec, bare)) and not trust_code:
            raise EpsballError(
                f"This run's model is built by the code {about.spec}. "
                "If you trust it, add --trust-code; or name the model with --model."
            )
        model = about.spec
    trained = model != about.spec and os.path.isdir(str(model))  # noqa: PTH112
    if weights is None and isinstance(model, str) and not trained:
        weights = about.weights
    keywords = about.model_dump(include={"weights_key", "mean", "std"})
    return model, keywords | {"weights": weights, "trust_code": trust_code}


@dataclass(frozen=True)
class Reopened:
    """A run with its classifier and its data, for as long as `reopened` lasts."""

    result: Result
    setting: Setting
    keywords: dict[str, Any]
    """With which `evaluate` attacks the same classifier."""
    subject: Subject
    """Behind the run's transformations and detector. Of a voting classifier, one vote."""

    def take(self, index: Tensor) -> tuple[Tensor, Goal]:
        """Some examples' clean images and goal, on the model's device."""
        result, device = self.result, self.subject.device
        taken = [self.setting.examples.take(row, row + 1) for row in index.tolist()]
        x, y = (torch.cat(part).to(device) for part in zip(*taken, strict=True))
        aims = {} if result.target is None else {"target": result.target.cpu()[index.cpu()]}
        return x, recorded_goal(result.record, y, aims)


@contextmanager
def reopened(
    result: Result,
    model: object = None,
    data: object = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    defenses: object = None,
    **running: Any,
) -> Iterator[Reopened]:
    """Each argument stands for what the record cannot load, and is held to its digest.

    `running` is `device` and `batch_size`.
    """
    record, registry = result.record, Registry()
    model, keywords = recorded_model(record.model, model, weights, trust_code, registry)
    keywords |= record.model.model_dump(include={"output", "threshold"})
    if data is None and (data := record.data.name) is None:
        if "x" not in result._shards[0]:
            raise EpsballError("This result does not hold its clean images. Give them, as data=.")
        data = ConcatDataset([TensorDataset(shard["x"], shard["y"]) for shard in result._shards])
    # A result that is still in memory has its detector, and may have no folder.
    bare = record.model_copy(update={"detection": None}) if result.detector else record
    folder = RunFolder(result.folder or Path())
    found = recorded_defenses(bare, folder, listed(defenses), None, registry)
    found = Defenses(found.transformations, result.detector or found.detector)
    keywords |= running | {"model": model, "seed": record.seed}
    with opened(data=data, n=result.n, **keywords) as setting:
        if setting.data.digest != record.data.digest:
            raise EpsballError("The data does not match its digest in the record.")
        subject = setting.study(found)
        if setting.describe(subject).digest != record.model.digest:
            raise EpsballError("The model's weights do not match their digest in the record.")
        if isinstance(found.detector, FittedDetector):
            sample = setting.examples.take(0, 2)[0].to(subject.device)
            subject = found.detector.guarding(subject, sample)
        if record.model.vote and (voter := voter_of(recorded_certifiers(record, None, registry))):
            subject = one_vote(subject, voter[1])
        steps = [step for _, step in found.transformations]
        guards = {"defenses": defenses or steps, "detector": found.detector}
        yield Reopened(result, setting, keywords | guards, subject)
