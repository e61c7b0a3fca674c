"""Each transformation against an independent computation, and the harness's adaptive default."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.restoration import denoise_tv_chambolle

import epsball
from epsball import EpsballError
from epsball.defending.transformed import transform
from epsball_plugins.defenses.transformations.jpeg import JPEG
from epsball_plugins.defenses.transformations.quantize import Quantize
from epsball_plugins.defenses.transformations.resize_pad import ResizePad
from epsball_plugins.defenses.transformations.total_variation import TotalVariation
from epsball_plugins.suites.standard import masking
from specimens import codes, evaluate, labelled, linear, pictures

SHAPE = 3, 8, 8
MODEL = linear(shape=SHAPE)
DATA = labelled(MODEL, 16, SHAPE)
STEPS = [JPEG(), Quantize(), ResizePad(), TotalVariation()]


def applied(step, x, seed=0):
    return step.apply(x, torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", [(3, 32, 32), (3, 9, 21), (1, 28, 28)])
@pytest.mark.parametrize("quality", [30, 75])
def test_jpeg_is_pillows(shape, quality):
    x = pictures(2, shape)
    for image, found in zip(x, applied(JPEG(quality), x), strict=True):
        levels = (image * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy()
        Image.fromarray(levels).save(file := io.BytesIO(), "JPEG", quality=quality)
        expected = np.atleast_3d(Image.open(file)).transpose(2, 0, 1)
        assert ((found * 255).round().numpy() == expected).all()


def test_quantize_takes_the_nearest_level():
    x, levels = pictures(), torch.arange(8) / 7
    assert applied(Quantize(3), x).equal(levels[(x[..., None] - levels).abs().argmin(-1)])


def test_total_variation_is_scikit_images():
    x = pictures(1, (2, 12, 9)).double()
    found = applied(TotalVariation(weight=0.1, drop=0, steps=600), x)[0].numpy()
    expected = denoise_tv_chambolle(x[0].numpy(), 0.1, 1e-12, 3000, channel_axis=0)
    assert abs(found - expected).max() < 1e-3 < 0.1 < abs(found - x[0].numpy()).max()


def test_total_variation_fills_dropped_pixels_from_the_others():
    flat = torch.full((2, *SHAPE), 0.7)
    torch.testing.assert_close(applied(TotalVariation(), flat), flat)


def test_resize_pad_is_a_nearest_resize_on_black_drawn_for_each_image():
    x = 0.1 + 0.9 * pictures(1, (1, 20, 20))
    sides, corners = set(), set()
    for made in applied(ResizePad(smallest=0.7), x.expand(60, -1, -1, -1)):
        rows, columns = made[0].any(1).nonzero()[:, 0], made[0].any(0).nonzero()[:, 0]
        expected = torch.nn.functional.interpolate(x, size=len(rows))[0, 0]
        assert made[0][rows][:, columns].equal(expected)
        sides.add(len(rows))
        corners.add((int(rows[0]), int(columns[0])))
    assert sides == set(range(14, 21)) and len(corners) > 10


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize("shape", [SHAPE, (1, 5, 13), (2, 1, 1)])
def test_each_keeps_shape_and_range_and_declares_its_randomness(step, shape):
    x = torch.cat([pictures(6, shape), torch.zeros(1, *shape), torch.ones(1, *shape)])
    before, made = x.clone(), applied(step, x)
    assert x.equal(before) and made.shape == x.shape and 0 <= made.min() <= made.max() <= 1
    assert made.equal(applied(step, x))
    assert shape != SHAPE or made.equal(applied(step, x, seed=1)) != step.random
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        searched = transform(step, leaf := x.clone().requires_grad_())
        torch.manual_seed(0)
        assert searched.equal(transform(step, x))
    assert torch.autograd.grad(searched.sum(), leaf)[0].any()


@pytest.mark.parametrize(
    "defenses", [["jpeg"], ["quantize"], ["resize-pad"], ["total-variation"], ["quantize", "jpeg"]]
)
def test_an_undefended_model_falls_with_no_option(defenses):
    result = evaluate(MODEL, DATA, suite="standard", eps=0.25, defenses=defenses)
    assert result.robust_accuracy <= 0.02 and result.clean_accuracy > 0.2
    assert [method.name for method in result.record.defenses] == defenses
    assert codes(result.flags) <= {"random", "near-chance"}


def test_a_plain_attack_adapts_too_and_the_naive_figure_is_higher():
    @dataclass(frozen=True)
    class Mirror(epsball.Transformation):
        def apply(self, x, generator):
            return torch.from_numpy(x.numpy()[..., ::-1].copy())

        def stand_in(self, x, generator):
            return x.flip(3)

    x, y = DATA
    result = evaluate(MODEL, (x.flip(3), y), eps=0.2, attacks="fgsm", defenses=[Mirror()])
    assert (result.clean_accuracy, result.robust_accuracy) == (1, 0)
    assert result.naive_accuracy > 0.3


def test_a_function_that_declares_nothing_is_found_out(monkeypatch):
    monkeypatch.setattr(masking, "FULL_QUERIES", 5)

    def coarse(x):
        return torch.from_numpy((x.detach().numpy() * 15).round() / 15)

    found = evaluate(MODEL, DATA, suite="standard", defenses=coarse)
    declared = evaluate(MODEL, DATA, suite="standard", defenses="quantize:bits=4")
    assert "zero-gradients" in codes(found.flags)
    assert 0 < found.robust_accuracy <= declared.robust_accuracy < declared.clean_accuracy


def test_draws_that_were_not_declared_are_found_out():
    class Shaky(epsball.Transformation):
        def apply(self, x, generator):
            return x.lerp(torch.rand(x.shape, generator=generator), 0.05)

    assert codes(evaluate(MODEL, DATA, defenses=Shaky()).flags) == {"random"}


@pytest.mark.parametrize("defense", ["jpeg:quality=50", "resize-pad"])
def test_verify_rebuilds_the_defenses(defense, tmp_path):
    evaluate(MODEL, DATA, defenses=defense, out=tmp_path)
    assert epsball.verify(tmp_path, MODEL)
    with pytest.raises(EpsballError, match="not the defenses"):
        epsball.verify(tmp_path, MODEL, defenses="quantize")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"defenses": "jpg"}, "Did you mean 'jpeg'"),
        ({"defenses": "kde"}, "is a detector"),
        ({"defenses": "resize-pad:canvas=2"}, r"make them \(3, 16, 16\)"),
        ({"defenses": "pgd-at"}, "name it in a recipe"),
        ({"defenses": "jpeg:quality=0"}, "quality"),
        ({"defenses": lambda x: x * 255}, r"outside \[0, 1\]"),
        ({"defenses": lambda x: x * torch.nan}, r"outside \[0, 1\]"),
        ({"defenses": lambda x: None}, "one float image a row"),
        ({"defenses": "jpeg", "certifier": "ibp"}, "bare model"),
    ],
)
def test_bad_defenses_are_named(settings, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, DATA, **settings)
