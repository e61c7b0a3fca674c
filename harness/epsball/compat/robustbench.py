"""The interface of RobustBench's `benchmark` (Croce et al. 2021), over `evaluate`."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from epsball.compat.autoattack import AutoAttack, refuse
from epsball.errors import EpsballError, brief, unknown
from epsball.loading.examples import load_examples
from epsball.loading.public import load_data
from epsball.options import written
from epsball.records.files import write_atomically
from epsball.registry import Registry

USUAL_DATA_DIR = "./data"
Preprocessing = Callable[[Image.Image], Any]


def benchmark(
    model: object,
    n_examples: int = 10000,
    dataset: object = "cifar10",
    threat_model: object = "Linf",
    to_disk: bool = False,
    model_name: str | None = None,
    data_dir: str | os.PathLike[str] = USUAL_DATA_DIR,
    corruptions_data_dir: object = None,
    device: str | torch.device | None = None,
    batch_size: int = 32,
    eps: float | None = None,
    log_path: str | os.PathLike[str] | None = None,
    preprocessing: str | Preprocessing | None = None,
    aa_state_path: object = None,
    *,
    suite: str | None = None,
    **others: object,
) -> tuple[float, float]:
    """Takes the arguments of `robustbench.benchmark`. Returns the clean and the robust accuracy.

    The one addition is `suite`, which runs a suite of epsball's in place of AutoAttack.
    """
    name, norm = (str(getattr(value, "value", value)) for value in (dataset, threat_model))
    unusable = {"corruptions_data_dir": corruptions_data_dir, "aa_state_path": aa_state_path}
    for argument in [*others, *(key for key, value in unusable.items() if value is not None)]:
        refuse(argument, "it has no counterpart here")
    for argument, value in (("model", model), ("device", device)):
        if isinstance(value, list | tuple):
            refuse(f"a list as {argument}", "give one")
    if norm not in ("Linf", "L2"):
        refuse(f"threat_model={norm!r}", "it must be Linf or L2")
    if eps is None:
        raise EpsballError(f"Give eps, the budget in {norm}.")
    if to_disk and (not model_name or Path(model_name).name != model_name):
        raise EpsballError("to_disk needs a model_name that can name a file.")
    if to_disk and suite is not None:
        refuse("to_disk", "the file's autoattack_acc is for AutoAttack, not for another suite")
    adversary = AutoAttack(
        model, norm, eps, verbose=False, device=device, log_path=log_path, suite=suite
    )
    data = _data(name, n_examples, Path(data_dir), _transform(preprocessing))
    attacks = None if suite else adversary.attacks_to_run
    result = adversary.measure(data, attacks, n=n_examples, batch_size=batch_size)
    clean, robust = result.clean_accuracy, result.robust_accuracy
    assert robust is not None
    print(*(f"Warning: {flag}" for flag in result.flags), f"Clean accuracy: {clean:.2%}", sep="\n")
    print(f"Adversarial accuracy: {robust:.2%}")
    if to_disk:
        shares = {"clean_acc": clean, "autoattack_acc": robust}
        figures = {key: str(round(100 * share, 2)) for key, share in shares.items()}
        path = Path("model_info", name, norm, f"{model_name}.json")
        _update(path, {"dataset": name, "eps": eps, **figures})
    return clean, robust


@dataclass(frozen=True)
class _Preprocessed:
    """Pairs of an image, or its path, and a label."""

    pairs: Sequence[tuple[Any, Any]]
    transform: Preprocessing

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        source, label = self.pairs[row]
        if not isinstance(source, Path):
            return self.transform(source), label
        try:
            with Image.open(source) as image:
                return self.transform(image.convert("RGB")), label
        except OSError as error:
            raise EpsballError(f"{source} cannot be read ({brief(error)}).") from None


def _data(name: str, n: int, folder: Path, transform: Preprocessing | None) -> object:
    if name == "imagenet":
        if transform is None:
            raise EpsballError("Give ImageNet's preprocessing, such as 'Res256Crop224'.")
        subset = written(name, {"root": folder, "subset": "robustbench"})
        return _Preprocessed(load_examples(subset, None, Registry()).source.files, transform)
    usual = folder == Path(USUAL_DATA_DIR) and not folder.exists()
    spec = written(name, {"root": None if usual else folder})
    if transform is None:
        return spec
    from torchvision.transforms.functional import to_pil_image

    x, y = load_data(spec, n)
    images = map(to_pil_image, (x * 255).round().byte())
    return _Preprocessed(list(zip(images, y, strict=True)), transform)


def _transform(preprocessing: str | Preprocessing | None) -> Preprocessing | None:
    if not isinstance(preprocessing, str):
        return preprocessing
    from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize, ToTensor

    steps = {
        "Res256Crop224": [Resize(256), CenterCrop(224)],
        "BicubicRes256Crop224": [Resize(256, InterpolationMode.BICUBIC), CenterCrop(224)],
        "Crop288": [CenterCrop(288)],
        "Res224": [Resize([224, 224])],
    }
    if preprocessing not in steps:
        raise unknown("preprocessing", preprocessing, steps)
    transform: Preprocessing = Compose([*steps[preprocessing], ToTensor()])
    return transform


def _update(path: Path, figures: dict[str, object]) -> None:
    """Keeps what the user has already filled in, such as the paper's link."""
    try:
        before = dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise EpsballError(f"{path} cannot be updated ({brief(error)}).") from None
    write_atomically(path, json.dumps(before | figures, indent=2))
