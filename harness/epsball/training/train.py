"""`epsball.train`."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from pydantic import JsonValue
from torch import Tensor, nn

from epsball import seeds
from epsball.errors import EpsballError, brief
from epsball.evaluation.plan import choose_threat
from epsball.loading.examples import Examples, load_examples, named_dataset
from epsball.loading.models import load_model, model_digest, trust_run
from epsball.loading.source import source_digest
from epsball.records.locking import locked
from epsball.records.terms import digest_of
from epsball.records.training import Epoch, TrainingFolder, TrainingRecord
from epsball.registry import Registry
from epsball.target.borrow import choose_device, exact_arithmetic, frozen
from epsball.threat.ball import Threat
from epsball.training.data import Splits, split
from epsball.training.defense import combine
from epsball.training.loop import StagePlan
from epsball.training.reading import RecipeSource, read_recipe
from epsball.training.recipe import AUGMENTATION, Recipe, Stage
from epsball.training.run import Run, TrainingProgress
from epsball.workers.advice import advising
from epsball.workers.assembling import Workers, assembled
from epsball.workers.group import in_step
from epsball.workers.team import Team


@dataclass(frozen=True)
class Trained:
    """The outcome of `train`."""

    model: nn.Module
    """In eval mode, with the weights of the best epoch and any normalisation inside it."""
    best: Epoch
    epochs: list[Epoch]
    threat: Threat
    """What the validation split was attacked under."""
    folder: Path | None


def train(
    recipe: RecipeSource,
    model: object = None,
    data: object = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, object] | None = None,
    device: str | torch.device | None = None,
    workers: Workers = None,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Trained:
    """Trains a model as a recipe says.

    Args:
        recipe: A TOML file, or a mapping with the same keys.
        model: In place of the recipe's: a name or an `nn.Module`. A copy of it is trained.
        data: In place of the recipe's: a name, a path, (images, labels) or a torch `Dataset`.
        out: A folder for the checkpoints. If it holds this run unfinished, the run resumes.
        overrides: Recipe keys to change, such as `{"lr": 0.1, "stages.2.epochs": 5}`.
        device: A GPU by default, where there is one.
        workers: As for `evaluate`. They split each batch, so the recipe's size is the total.
        progress: Called now and then, and after every epoch, with a `TrainingProgress`.
    """
    checked = read_recipe(recipe, overrides or {})
    model = _given("model", model, checked.model)
    data = _given("dataset", data, checked.dataset)
    folder = None if out is None else TrainingFolder(Path(out))
    job = partial(_train, checked, model, data, folder, device)
    with advising(out, "training.json"), assembled(workers, job) as team:
        return job(team, progress if team.leads else None)


def _train(
    checked: Recipe,
    model: object,
    data: object,
    folder: TrainingFolder | None,
    device: str | torch.device | None,
    team: Team,
    progress: Callable[[TrainingProgress], None] | None = None,
) -> Trained:
    registry, chosen = Registry(), choose_device(team.device(device))
    with (
        exact_arithmetic(chosen),
        seeds.forked(chosen, checked.seed, "setup"),
        ExitStack() as stack,
    ):
        loaded = load_model(
            model,
            registry,
            weights=checked.weights,
            mean=checked.mean,
            std=checked.std,
            untrained=True,
        )
        module = _own_copy(loaded.module, chosen)
        threat = choose_threat(checked.norm, checked.eps, named_dataset(data, registry))
        plans = [_plan(stage, threat, registry) for stage in checked.stages]
        examples = load_examples(data, checked.n, registry, "train")
        splits = split(examples, checked.validation, checked.seed, chosen)
        _check_fit(module, splits, examples)
        record = TrainingRecord(
            model=loaded.origin.get("spec"),
            mean=loaded.origin.get("mean"),
            std=loaded.origin.get("std"),
            dataset=examples.name,
            settings=_settings(checked, plans, threat)
            | {"model": loaded.origin["name"], "dataset": examples.name}
            | {"the initial weights": model_digest(module), "the examples": splits.digest},
            versions={name: version(name) for name in ("epsball", "torch")},
        )
        # An architecture's name and options stand for its code. A worker's copy has no source.
        if team.leads and not registry.matches("models", str(model).partition(":")[0]):
            record.code = source_digest(module.modules())
        if folder:
            if team.leads:
                stack.enter_context(locked(folder.path))
            record = folder.resume(record)
            trust_run(folder, loaded.origin.get("spec"))
        if team.hear(start := digest_of([record.settings, len(record.epochs)])) != start:
            raise EpsballError("It sees another recipe, model, data or folder than worker 0 does.")
        with in_step(team, chosen):
            Run(checked, plans, threat, splits, record, folder, progress, team).train(module)
    module.zero_grad()
    best = record.epochs[record.best_epoch - 1]
    return Trained(module.eval(), best, record.epochs, threat, folder.path if folder else None)


def _given(key: str, argument: object, named: str | None) -> object:
    if argument is None and named is None:
        raise EpsballError(f"In the recipe, {key} is missing.")
    return named if argument is None else argument


def _own_copy(model: nn.Module, device: torch.device) -> nn.Module:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise EpsballError("The model has no parameters that require a gradient.")
    try:
        return copy.deepcopy(model).float().to(device)
    except Exception as error:
        raise EpsballError(f"The model could not be copied ({brief(error)}).") from error


def _plan(stage: Stage, threat: Threat, registry: Registry) -> StagePlan:
    eps = threat.eps if stage.train_eps is None else stage.train_eps
    defenses, changes = (
        combine(stage.defense, threat, registry),
        stage.model_dump(include=AUGMENTATION),
    )
    if not AUGMENTATION & stage.model_fields_set:
        changes |= defenses.leader.augmentation
    return StagePlan(stage, defenses, Threat(threat.norm, eps), changes)


def _check_fit(model: nn.Module, splits: Splits, examples: Examples) -> None:
    x = splits.x[:2].clone()
    try:
        with frozen(model), torch.no_grad():
            logits = model(x)
    except Exception as error:
        raise EpsballError(
            f"The model fails on images of shape {tuple(x.shape[1:])}: {brief(error)}"
        ) from error
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(x):
        raise EpsballError("To be trained, a model must return one tensor of shape (n, classes).")
    examples.check_classes(logits.shape[1])
    classes = examples.dataset.classes if examples.dataset else max(2, splits.classes)
    if logits.shape[1] < classes or (examples.dataset and logits.shape[1] > classes):
        raise EpsballError(
            f"The model has {logits.shape[1]} outputs, but the data has {classes} classes."
        )


def _settings(recipe: Recipe, plans: list[StagePlan], threat: Threat) -> dict[str, JsonValue]:
    """The recipe with its defaults filled in, so that another spelling of it still resumes."""
    settings = recipe.model_dump(mode="json", exclude={"stages", "weights"})
    settings |= {"norm": str(threat.norm), "eps": threat.eps, "stages": len(plans)}
    for number, plan in enumerate(plans, 1):
        stage = plan.stage.model_dump(mode="json", exclude={"defense"}) | plan.augmentation
        stage |= {"defense": " + ".join(plan.defenses.specs), "train_eps": plan.threat.eps}
        prefix = f"stages.{number}." if len(plans) > 1 else ""
        settings |= {prefix + key: value for key, value in stage.items()}
    return settings
