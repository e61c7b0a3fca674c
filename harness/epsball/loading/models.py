"""Builds the model that a user names, with its weights and its normalisation."""

import copy
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from epsball.errors import EpsballError
from epsball.loading.code import built_by, from_code
from epsball.loading.exported import load_export, names_export
from epsball.loading.functions import FunctionModel
from epsball.loading.methods import resolve
from epsball.loading.pictures import Inputs
from epsball.loading.trust import remember, remembered
from epsball.loading.weights import load_weights
from epsball.methods import Model
from epsball.options import written
from epsball.records.contents import contents
from epsball.records.folder import RunFolder
from epsball.records.training import TrainingFolder, TrainingRecord
from epsball.registry import Registry

Channels = float | Sequence[float] | None


@dataclass
class LoadedModel:
    module: nn.Module
    origin: dict[str, Any]
    """The fields of a `ModelRecord` that say how to load it again."""
    dataset: str | None = None
    clean_accuracy: float | None = None
    inputs: Inputs | None = None


class Normalized(nn.Module):
    """`model((x - mean) / std)`, with one mean and std in all, or one a channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        device = next(model.parameters(), torch.empty(0, device="cpu")).device
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, device=device), persistent=False)

    def forward(self, x: Tensor) -> Any:
        if {len(self.mean), len(self.std)} - {1, x.shape[1]}:
            raise EpsballError(
                f"mean and std have {len(self.mean)} and {len(self.std)} values, "
                f"but the images have {x.shape[1]} channels."
            )
        shape = -1, *[1] * (x.ndim - 2)
        return self.model(((x - self.mean.view(shape)) / self.std.view(shape)).to(x.dtype))


def load_model(
    model: object,
    registry: Registry,
    *,
    weights: str | os.PathLike[str] | None = None,
    weights_key: str | None = None,
    mean: Channels = None,
    std: Channels = None,
    untrained: bool = False,
    trust_code: bool = False,
) -> LoadedModel:
    """`untrained` allows a bare architecture with no weights, for training.

    A training run's folder may stand as the model, or as its weights.
    """
    about, name = None, None
    if isinstance(model, str | os.PathLike) and _is_folder(os.fspath(model), registry):
        if weights is not None:
            raise EpsballError(f"{model} has its own weights. Name an architecture to use others.")
        weights, name = model, Path(model).resolve().name
    if weights is not None and Path(weights).is_dir():
        folder = _training_folder(Path(weights))
        about, weights = folder.read_record(), folder.weights_path
        model = model if name is None else _architecture(folder, about, registry)
        if mean is None and std is None:
            mean, std = about.mean, about.std
    if isinstance(model, str | os.PathLike) and _is_export(os.fspath(model), registry):
        path = Path(model).expanduser().resolve()
        export = load_export(path, trust_code)
        loaded = LoadedModel(export, {"name": path.name, "spec": str(path)}, inputs=export.inputs())
    elif isinstance(model, str | os.PathLike | Model):
        loaded = _build(model, registry, untrained or weights is not None)
    elif weights is not None:
        raise EpsballError("weights= needs a named model. Load them into a model object yourself.")
    elif callable(model) and not isinstance(model, type):
        module = model if isinstance(model, nn.Module) else FunctionModel(model)
        loaded = LoadedModel(module, {"name": getattr(model, "__name__", type(model).__name__)})
    else:
        raise EpsballError(f"The model must be an nn.Module or a name, not {type(model).__name__}.")
    if weights is not None:
        load_weights(loaded.module, Path(weights), weights_key)
        loaded.origin |= {"weights": str(Path(weights).resolve()), "weights_key": weights_key}
        loaded.clean_accuracy = None
    if about is not None:
        loaded.dataset = about.dataset
        loaded.origin["name"] = name or loaded.origin["name"]
    if mean is None and std is None and loaded.inputs:
        mean, std = loaded.inputs.mean, loaded.inputs.std
    if mean is not None or std is not None:
        means, stds = _channels("mean", mean), _channels("std", std)
        if min(stds) <= 0:
            raise EpsballError(f"std must be positive, but it is {std}.")
        loaded.module = Normalized(loaded.module, means, stds)
        loaded.origin |= {"mean": means, "std": stds}
    return loaded


def load_surrogate(
    victim: nn.Module, registry: Registry, model: object, weights: Path | None
) -> nn.Module:
    """`model`, or without one a copy of `victim` that holds other `weights`."""
    if model is not None:
        return load_model(model, registry, weights=weights).module
    if weights is None:
        raise EpsballError("name a surrogate (surrogate=MODEL), or other weights (weights=FILE)")
    twin = copy.deepcopy(victim)
    path = TrainingFolder(weights).weights_path if weights.is_dir() else weights
    load_weights(twin.model if isinstance(twin, Normalized) else twin, path, None)
    return twin


def names_code(spec: str, registry: Registry) -> bool:
    """Whether `spec` is `file.py:callable` or `package.module:callable`, not a registered name."""
    source, colon, attribute = spec.rpartition(":")
    return bool(colon and source) and "=" not in attribute and not _registered(spec, registry)


def trust_run(folder: TrainingFolder, spec: str | None) -> None:
    """Notes that this user trained `spec` in `folder`, so that loading the folder may build it."""
    remember(_place_and_code(folder, spec))


def model_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted([*model.named_parameters(), *model.named_buffers()], key=_name):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        flat = tensor.detach().to_dense().cpu().contiguous().reshape(-1)
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _registered(spec: str, registry: Registry) -> bool:
    return bool(registry.matches("models", spec.partition(":")[0].strip()))


def _is_export(spec: str, registry: Registry) -> bool:
    return names_export(spec) and not _registered(spec, registry)


def _is_folder(spec: str, registry: Registry) -> bool:
    # Unlike `Path.is_dir`, this takes a name that is too long for a file.
    return os.path.isdir(spec) and not _registered(spec, registry)  # noqa: PTH112


def _place_and_code(folder: TrainingFolder, spec: str | None) -> str:
    # With the place, since a stranger's folder could hold a module named like one of the user's.
    return f"{folder.path.resolve()}\n{spec}"


def _training_folder(path: Path) -> TrainingFolder:
    folder, run = TrainingFolder(path), RunFolder(path)
    if folder.record_path.exists() or not (held := contents(path)):
        return folder
    if run.record_path.exists() and (about := run.read_record().model).spec:
        own = about.model_dump(include={"weights", "weights_key", "mean", "std"}, exclude_none=True)
        own = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in own.items()}
        rest = written("", own).removeprefix(":").removeprefix("weights=")
        held += f". Name its model: {about.spec}{'@' * bool(rest)}{rest}"
    raise EpsballError(f"{path} is not a model: it holds {held}.")


def _architecture(folder: TrainingFolder, about: TrainingRecord, registry: Registry) -> str:
    how = f"as the model, with --weights {folder.path} or as MODEL@{folder.path}"
    if about.model is None:
        raise EpsballError(f"{folder.path} was trained from a model object. Name its code {how}.")
    if names_code(about.model, registry) and not remembered(_place_and_code(folder, about.model)):
        raise EpsballError(
            f"{folder.path} is built by the code {about.model}. If you trust that, name it {how}."
        )
    return about.model


def _name(item: tuple[str, Tensor]) -> str:
    return item[0]


def _channels(name: str, values: Channels) -> list[float]:
    if values is None:
        raise EpsballError("Give both mean and std.")
    try:
        numbers = torch.as_tensor(values, dtype=torch.float64, device="cpu").flatten()
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or not len(numbers) or not numbers.isfinite().all():
        raise EpsballError(f"{name} must be a number, or one a channel, but it is {values!r}.")
    return numbers.tolist()


def _build(model: object, registry: Registry, bare_is_fine: bool) -> LoadedModel:
    spec = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    if spec is not None and names_code(spec, registry):
        return LoadedModel(*from_code(spec))
    if spec is not None and not _registered(spec, registry):
        if spec.endswith(".py"):
            raise EpsballError(f"Name the function that builds the model: {spec}:FUNCTION.")
        if Path(spec).suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".bin"):
            raise EpsballError(
                f"{spec} holds only weights. Name their architecture too, as MODEL@{spec}, or in "
                "a recipe as its model."
            )
    name, offered = resolve("models", spec or model, registry)
    origin = {"name": spec or name, "spec": spec}
    if not isinstance(offered, Model):
        return LoadedModel(built_by(name, offered), origin)
    if not offered.trained and not bare_is_fine:
        raise EpsballError(
            f"'{name}' is an untrained architecture. Give its weights, as {spec or name}@WEIGHTS "
            "or with --weights."
        )
    module = built_by(name, offered.build)
    inputs = offered.inputs(module) if hasattr(offered, "inputs") else None
    return LoadedModel(module, origin, offered.dataset, offered.clean_accuracy, inputs)
