"""Each corruption against its definition, and against the package where it is installed."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import corruption_definitions as definitions
import numpy as np
import pytest
import torch
from torchvision.utils import make_grid

import epsball
from epsball.corruption import SEVERITIES
from epsball.records.corruptions import COMMON
from epsball.registry import Registry
from specimens import pictures

REGISTRY = Registry()
EXACT = 0.01, 1
GAPS = {"shot-noise": (0.01, 0.99), "pixelate": (1.01, 1), "jpeg-compression": (2, 0.97)}
"""A gap in 8-bit levels, and the share of values that must lie within it."""


def built_in(name, **options):
    return REGISTRY.find("corruptions", f"epsball/{name}").load()(**options)


@pytest.fixture(scope="module")
def photographs():
    return make_grid(epsball.load_data("cifar10", 9)[0], 3, padding=0)[None]


@pytest.mark.parametrize("name", sorted(set(COMMON) - {"frost"}))
@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 37, 50), (1, 20, 29)], ids=str)
def test_it_matches_its_definition_on_the_same_draws(name, shape, photographs):
    corruption, x = built_in(name), photographs[:, : shape[0], : shape[1], : shape[2]]
    table, usual = (corruption.cifar, 32) if shape[1] <= 32 else (corruption.imagenet, 224)
    define, gaps = getattr(definitions, name.replace("-", "_")), []
    for severity, constants in zip(SEVERITIES, table, strict=True):
        if name == "elastic-transform":
            constants = constants * shape[1] / usual
        own, twin = (torch.Generator().manual_seed(severity) for _ in range(2))
        made = corruption.apply(x.clone(), severity, own)[0].permute(1, 2, 0).numpy()
        defined = define(x[0].permute(1, 2, 0).double().numpy(), constants, twin)
        gaps.append(255 * abs(made.clip(0, 1) - defined.clip(0, 1)))
    gap, share = GAPS.get(name, EXACT)
    assert (np.array(gaps) <= gap).mean() >= share


def test_frost_blends_the_image_with_ice_that_does_not_depend_on_it():
    x = 0.3 * pictures(200, (3, 32, 32))
    hazy, bare = (built_in("frost")(images, 5) for images in (x, 0 * x))
    assert (hazy - bare - 0.75 * x).abs().max() <= 1.01 / 255
    ice = bare / 0.45
    assert 0.55 < ice.mean() < 0.7 and ice[:, 2].mean() > ice[:, 0].mean()
    assert 0.06 < ice[:, 1].std((1, 2)).mean() < 0.12


@pytest.mark.skipif(not all(map(find_spec, ["imagecorruptions", "cv2"])), reason="needs the peer")
def test_they_match_the_imagecorruptions_package(photographs):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/corruptions.py"))
    # The package trims a zoom from its corner. At 44 pixels, as at 224, that is its middle too.
    (image,) = benchmark["as_bytes"](photographs[:, :, :44, :44])
    with benchmark["peer"]() as package:
        for name in sorted(set(COMMON) - set(benchmark["OWN_DRAWS"])):
            assert benchmark["compare"](package, name, image)["mean gap"] < 1.1, name


@pytest.mark.parametrize("name", COMMON)
def test_a_seed_fixes_8_bit_images_on_the_stated_device(name):
    for shape in (3, 9, 14), (1, 35, 40), (2, 1, 1):
        x = pictures(2, shape)
        kept, made = x.clone(), built_in(name)(x, 5, seed=1)
        with torch.device("meta"):
            again = built_in(name)(x, 5, seed=1)
        assert torch.equal(made, again) and torch.equal(x, kept) and made.shape == x.shape
        assert torch.equal(made, (255 * made).round().clamp(0, 255) / 255)


def test_each_seed_and_each_image_has_draws_of_its_own():
    x = torch.full((400, 3, 32, 32), 0.5)
    made = torch.cat([built_in("gaussian-noise")(x, 5, seed) for seed in (0, 1)])
    assert len(made[:, 0, 0].unique(dim=0)) == 800 and made.std() == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "constants", "deviation"),
    [((32, 90), None, 0.04), ((33, 90), None, 0.08), ((32, 90), "imagenet", 0.08)],
)
def test_the_shorter_side_chooses_the_constants(shape, constants, deviation):
    made = built_in("gaussian-noise", constants=constants)(torch.full((1, 3, *shape), 0.5), 1)
    assert made.std() == pytest.approx(deviation, rel=0.05)


def test_a_bad_severity_or_shape_is_refused():
    with pytest.raises(epsball.EpsballError, match="from 1 to 5"):
        built_in("fog")(pictures(), 0)
    with pytest.raises(epsball.EpsballError, match="channels, height, width"):
        built_in("fog")(pictures()[0], 1)
