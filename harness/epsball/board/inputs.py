"""Files of adversarial inputs: those that a challenger brings, and those that a board keeps."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from epsball.errors import EpsballError, brief, some
from epsball.limits import check_archive
from epsball.loading.examples import class_indices

IMAGES, EXAMPLES = "adversarial", "examples"


def read_inputs(given: object, shape: list[int], n: int) -> tuple[list[int], Tensor]:
    """The examples' numbers, and an input for each. Without numbers they are the first ones."""
    name = str(given) if isinstance(given, str | Path) else "The inputs"
    content = _read(Path(given)) if isinstance(given, str | Path) else given
    parts = dict(content) if isinstance(content, Mapping) else {IMAGES: content}
    numbers = parts.pop(EXAMPLES, None)
    if IMAGES not in parts and len(parts) != 1:
        raise EpsballError(f"{name}: name the images '{IMAGES}', among {some(map(str, parts))}.")
    images = parts.get(IMAGES, next(iter(parts.values())))
    try:
        images = images.detach() if isinstance(images, Tensor) else torch.from_numpy(images)
    except (TypeError, ValueError):
        raise EpsballError(f"{name}: the images must be one tensor or array.") from None
    if list(images.shape[1:]) != shape or not len(images):
        wanted = ", ".join(map(str, shape))
        raise EpsballError(f"{name}: the shape is {tuple(images.shape)}, not (count, {wanted}).")
    try:
        rows = class_indices(range(len(images)) if numbers is None else numbers).tolist()
    except EpsballError:
        raise EpsballError(f"{name}: '{EXAMPLES}' must be whole numbers from 0.") from None
    if not len(images) == len(rows) == len(set(rows)) or max(rows) >= n:
        raise EpsballError(f"{name}: each input needs an example of its own, from 0 to {n - 1}.")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise EpsballError(f"{name}: the images must be floats in [0, 1], or uint8.")
    return rows, images / 255 if images.dtype == torch.uint8 else images


def inputs_digest(shards: Iterable[Mapping[str, Tensor]]) -> str:
    digest = hashlib.sha256()
    for shard in shards:
        digest.update(shard[IMAGES].contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def packed(rows: list[int], images: list[Tensor]) -> bytes:
    numbers = torch.tensor(rows, device="cpu")
    return safetensors.torch.save({IMAGES: torch.stack(images), EXAMPLES: numbers})


def _read(path: Path) -> object:
    """No format is unpickled."""
    if not path.is_file():
        raise EpsballError(f"There is no file {path}.")
    try:
        match path.suffix.lower():
            case ".safetensors":
                return safetensors.torch.load_file(path)
            case ".npy":
                return np.load(path, mmap_mode="c")
            case ".npz":
                with np.load(path) as archive:
                    check_archive(archive.zip, path)
                    return dict(archive)
        return torch.load(path, map_location="cpu", weights_only=True)
    except EpsballError:
        raise
    except Exception as error:  # Each library has errors of its own.
        reason = brief(error).partition(".")[0]
        raise EpsballError(f"{path} is not a file of plain tensors or arrays ({reason}).") from None
