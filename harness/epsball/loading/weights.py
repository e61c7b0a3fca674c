"""Loads a checkpoint into a model, whole or not at all, and without running any of its code."""

import pickle
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from epsball import limits
from epsball.errors import EpsballError, brief, some, unknown
from epsball.records.files import check_version
from epsball.records.training import WEIGHTS_FORMAT

Weights = dict[str, Tensor]
WRAPPER_PARTS = ("module", "_orig_mod")
"""What DataParallel and torch.compile put in front of every key."""
HOLDERS = ("model.", "net.")
"""The attribute under which a training module, such as Lightning's, holds the network."""
BOOKKEEPING = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray.scalar",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
)
"""What training scripts save beside the weights. It is skipped, and never built."""


class _Skipped:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load_weights(model: nn.Module, path: Path, key: str | None = None) -> None:
    found = dict(_state_dicts(_read(path)))
    if not found:
        raise EpsballError(f"{path} holds no weights.")
    if key is not None:
        if key not in found:
            raise unknown(f"entry of {path}:", key, filter(None, found))
        found = {key: found[key]}
    wanted = model.state_dict()
    renamed = {name: _renamed(weights, wanted) for name, weights in found.items()}
    problems = {name: _mismatches(weights, wanted) for name, weights in renamed.items()}
    if all(problems.values()):
        nearest = max(renamed, key=lambda name: len(renamed[name].keys() & wanted.keys()))
        raise EpsballError(f"{path} does not fit the model: {'; '.join(problems[nearest])}.")
    # Averaged weights often leave out the buffers, and are a real alternative all the same.
    shapes = sorted(parameter.shape for parameter in model.parameters())
    rivals = [name for name in found if not problems[name] or _holds(found[name], shapes)]
    if len(rivals) > 1:
        raise EpsballError(
            f"{path} holds more than one set of weights: {some(name or '(top)' for name in rivals)}"
            ". Choose one with --weights-key (weights_key=)."
        )
    model.load_state_dict(renamed[rivals[0]])


def _read(path: Path) -> object:
    if not path.is_file():
        raise EpsballError(f"There is no weights file {path}.")
    try:
        if path.suffix.lower() == ".safetensors":
            check_version(path, WEIGHTS_FORMAT)
            return safetensors.torch.load_file(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_archive(archive, path)
        with torch.serialization.safe_globals([(_Skipped, name) for name in BOOKKEEPING]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except EpsballError:
        raise
    except pickle.UnpicklingError:
        raise EpsballError(
            f"{path} is not a file of plain tensors, and opening it could run code. "
            "Save model.state_dict() with torch.save or safetensors."
        ) from None
    except Exception as error:
        raise EpsballError(f"{path} cannot be read as weights: {brief(error)}") from None


def _state_dicts(checkpoint: object) -> Iterator[tuple[str, Weights]]:
    """Every mapping of tensors in a checkpoint, with its dotted place."""
    waiting, entered = [("", checkpoint)], set()
    while waiting:
        name, content = waiting.pop()
        if not isinstance(content, Mapping):
            continue
        if tensors := {str(k): value for k, value in content.items() if isinstance(value, Tensor)}:
            yield name, tensors
        if id(content) not in entered:  # A pickle may hold a mapping many times, or within itself.
            entered.add(id(content))
            for key, value in reversed(list(content.items())):
                if "optim" not in str(key).lower():  # Its moments have the weights' shapes.
                    waiting.append((f"{name}.{key}" if name else str(key), value))


def _renamed(weights: Weights, wanted: Mapping[str, object]) -> Weights:
    """`weights` under the model's own keys, where the two differ only by wrappers."""

    def bare(key: str) -> str:
        return ".".join(part for part in key.split(".") if part not in WRAPPER_PARTS)

    own = {holder + bare(key): key for holder in (*HOLDERS, "") for key in wanted}
    renamed = {key if key in wanted else own.get(bare(key), key): t for key, t in weights.items()}
    if len(renamed) < len(weights):
        return weights
    renamed.pop("n_averaged", None)  # The counter of torch's AveragedModel.
    return renamed


def _holds(weights: Weights, shapes: list[torch.Size]) -> bool:
    return bool(shapes) and not Counter(shapes) - Counter(t.shape for t in weights.values())


def _mismatches(weights: Weights, wanted: Mapping[str, object]) -> list[str]:
    # Checkpoints from before torch 0.4.1 lack batch norm's counter, which eval mode never reads.
    missing = [k for k in wanted if k not in weights and not k.endswith("num_batches_tracked")]
    misshapen = [
        f"{key} is {tuple(weights[key].shape)}, not {tuple(tensor.shape)}"
        for key, tensor in wanted.items()
        if key in weights and isinstance(tensor, Tensor) and weights[key].shape != tensor.shape
    ]
    unexpected = [key for key in weights if key not in wanted]
    lists = {"missing": missing, "unexpected": unexpected, "wrong shape:": misshapen}
    return [f"{title} {some(keys)}" for title, keys in lists.items() if keys]
