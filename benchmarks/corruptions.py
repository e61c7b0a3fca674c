"""The corruptions beside the imagecorruptions package: their pixels, their speed and their ice.

pip install opencv-python-headless scikit-image && pip install --no-deps imagecorruptions
python benchmarks/corruptions.py [pixels] [speed] [ice]
"""

import argparse
import sys
import time
import warnings
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import torch
from scipy.stats import poisson

import epsball
from epsball.corruption import SEVERITIES
from epsball.records.corruptions import COMMON
from epsball.registry import Registry

OWN_DRAWS = "impulse-noise", "frost", "elastic-transform"
"""The package draws these in another way, so no image of its can equal ours."""
WEIGHTS = Path(__file__).parents[1] / "leaderboard/weights"
MODELS = {
    "cifar10_compact_standard": "compact-cnn:width=16",
    "cifar10_compact_fast_at": "compact-cnn",
}


@contextmanager
def peer():
    """The package, with the names that setuptools, numpy and scikit-image have since dropped."""
    import cv2
    from skimage.filters import gaussian

    def beside(module, name):
        return str(Path(sys.modules[module].__file__).parent / name)

    def blur(image, *arguments, multichannel=False, **settings):
        return gaussian(image, *arguments, channel_axis=-1 if multichannel else None, **settings)

    cv2.setNumThreads(1)
    resources = SimpleNamespace(resource_filename=beside)
    borrowed = sys.modules.setdefault("pkg_resources", resources) is resources
    with warnings.catch_warnings(action="ignore"):
        package = import_module("imagecorruptions")
    if borrowed:
        del sys.modules["pkg_resources"]
    with (
        mock.patch.object(np, "float_", float, create=True),
        mock.patch.object(package.corruptions, "gaussian", blur),
    ):
        yield package


def drawing_from(generator):
    """Makes numpy draw the numbers that our corruptions draw from `generator` for one image."""

    def draw(source, size):
        if np.size(size) == 3:  # Ours have the channels first.
            return (
                draw(source, (size[2] * size[0], size[1]))
                .reshape(np.roll(size, 1))
                .transpose(1, 2, 0)
            )
        return source(size, generator=generator).double().numpy()

    return mock.patch.multiple(
        np.random,
        normal=lambda size, scale, loc=0: loc + scale * draw(torch.randn, size),
        uniform=lambda low, high, size=(): low + (high - low) * draw(torch.rand, size),
        randint=lambda low, high, size: low + ((high - low) * draw(torch.rand, size)).astype(int),
        poisson=lambda mean: poisson.ppf(draw(torch.rand, mean.shape), mean),
    )


def ours(name, constants="imagenet"):
    """With the package's constants, which are ImageNet-C's at every size."""
    return Registry().find("corruptions", name).load()(constants=constants)


def photographs(side, count):
    if side == 32:
        return as_bytes(epsball.load_data("cifar10", count)[0])
    from skimage.data import astronaut

    return np.stack([astronaut()[40 * i :, 100 + 40 * i :][:side, :side] for i in range(count)])


def as_floats(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def as_bytes(x):
    return (x.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy()


def compare(package, name, image):
    """Over the five severities, in 8-bit levels."""
    corruption, made = ours(name), []
    for severity in SEVERITIES:
        own, twin = (torch.Generator().manual_seed(severity) for _ in range(2))
        mine = as_bytes(corruption.apply(as_floats(image[None]).contiguous(), severity, own))[0]
        np.random.seed(severity)
        with nullcontext() if name in OWN_DRAWS else drawing_from(twin):
            made.append([mine, package.corrupt(image, severity, name.replace("-", "_"))])
    mine, theirs = np.array(made, float).swapaxes(0, 1)
    row = {"our change": abs(mine - image).mean(), "their change": abs(theirs - image).mean()}
    if name not in OWN_DRAWS:
        row |= {
            "mean gap": abs(mine - theirs).mean(),
            "% within 2": 100 * (abs(mine - theirs) <= 2).mean(),
        }
    return row


def pixels(package):
    (image,) = photographs(224, 1)
    return pd.DataFrame({name: compare(package, name, image) for name in COMMON}).T


def speed(package):
    """Milliseconds an image, from bytes to bytes, after a first call of each."""
    columns = {}
    for side, count in ((32, 100), (224, 3)):
        images, rows = photographs(side, count), {}
        for name in COMMON:
            corruption, theirs, spent = ours(name), name.replace("-", "_"), np.zeros(2)
            package.corrupt(images[0, :32, :32], 1, theirs)
            for severity in SEVERITIES:
                corruption(as_floats(images), severity)
                start = time.process_time()
                as_bytes(corruption(as_floats(images), severity))
                middle = time.process_time()
                for image in images:
                    package.corrupt(image, severity, theirs)
                spent += middle - start, time.process_time() - middle
            rows[name] = 1000 * spent / (count * len(SEVERITIES))
        rows["all"] = sum(rows.values())
        rows["all but glass-blur"] = rows["all"] - rows["glass-blur"]
        table = pd.DataFrame(rows, ["ours", "theirs"]).T
        columns[side] = table.assign(ratio=table.theirs / table.ours)
    return pd.concat(columns, axis=1)


def ice(package):
    """Accuracy under our ice, and under the five photographs as CIFAR-10-C blends them."""
    import cv2

    files = sorted(Path(package.__file__).with_name("frost").iterdir())[:5]
    sheets = [cv2.resize(cv2.imread(str(file)), None, fx=0.2, fy=0.2)[..., ::-1] for file in files]
    draws, frost = np.random.default_rng(0), ours("frost", "cifar")

    def photographed(x, severity, generator):
        chosen = [sheets[i] for i in draws.integers(len(sheets), size=len(x))]
        corners = [draws.integers(np.subtract(sheet.shape[:2], 32)) for sheet in chosen]
        crops = [s[i : i + 32, j : j + 32] for s, (i, j) in zip(chosen, corners, strict=True)]
        image_weight, ice_weight = frost.at(severity, x)
        return image_weight * x + ice_weight * as_floats(np.stack(crops))

    models = [f"{model}@{WEIGHTS / name}.safetensors" for name, model in MODELS.items()]
    report = epsball.corruptions(models, "cifar10", n=2000, corruptions=[frost, photographed])
    return 100 * report.to_frame().pivot(index="model", columns="corruption", values="mean")


def main():
    sections = {section.__name__: section for section in (pixels, speed, ice)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(sections))
    torch.set_num_threads(1)
    with peer() as package:
        for name in parser.parse_args().sections or sections:
            print(sections[name](package).round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
