"""Patches and textures: the renderer's geometry, and a referee that poses the artwork itself."""

import math
from dataclasses import dataclass

import pytest
import torch
from matplotlib.image import imread
from torch import nn

import epsball
from epsball import EpsballError, PluginError
from epsball.threat.props import build_threat
from specimens import Around, evaluate

X = 0.3 * torch.rand(60, 3, 12, 12, generator=torch.Generator().manual_seed(0))
DATA = X, torch.zeros(60, dtype=torch.long)


def _redness(_, x):
    red = (x[:, 0] - x[:, 1:].mean(1)).mean((1, 2))
    return 50 * torch.stack([torch.full_like(red, 0.07), red, -red - 1], 1)


MODEL = Around(nn.Identity(), _redness)


def posed(spec, eps, count=60, side=40):
    prop, x = build_threat(spec, eps), torch.zeros(count, 3, side, side)
    return prop.canvas(x), prop.views(x, count, torch.Generator().manual_seed(0)), x


@pytest.mark.parametrize(
    ("spec", "share"),
    [
        ("patch:scale=1,rotation=180", 1),
        ("patch:scale=1,shape=disc", 1),
        ("texture:scale=1,shape=sphere", 1),
        # A convex solid's mean shadow is a quarter of its surface (Cauchy).
        ("texture:scale=1", 1.5 / math.sqrt(3)),
    ],
)
def test_a_prop_covers_the_area_that_geometry_gives_and_never_more(spec, share):
    areas = posed(spec, 0.2)[1].covered.mean((1, 2, 3))
    assert areas.max() <= 0.2 and float(areas.mean()) == pytest.approx(0.2 * share, rel=0.03)


def test_a_cube_shows_each_face_but_never_two_opposite_ones():
    canvas, views, x = posed("texture:light=0,shading=0", 0.4)
    paint = torch.arange(1.0, 7).view(2, 3) / 6
    canvas += paint.kron(torch.ones(canvas.shape[1] // 2, canvas.shape[2] // 3))
    seen = [set((6 * scene).round(decimals=3).unique().tolist()) for scene in views.show(canvas, x)]
    assert set().union(*seen) == set(range(7))
    assert not any({face, face + 3} <= faces for faces in seen for face in (1, 2, 3))


def test_a_patch_is_shown_upright_and_whole():
    canvas, views, x = posed("patch:scale=1,rotation=0,light=0", 1, count=1, side=6)
    assert views.show(canvas.uniform_(), x)[0].allclose(canvas, atol=1e-5)


@pytest.mark.parametrize("name", ["patch", "texture"])
def test_an_artwork_beats_the_control_and_is_stored_as_it_was_scored(name, tmp_path):
    settings = {"n": 40, "shard_size": 25, "target": 1, "eps": 0.2, "out": tmp_path}
    result = evaluate(MODEL, DATA, attacks=f"{name}:steps=15,batch=8", **settings)
    assert result.success_rate > 0.9 and result.control_rate < 0.1
    changed = (result.adversarial != X[:40]).any(1)
    assert changed.float().mean((1, 2)).max() <= 0.2 and len(changed.unique(dim=0)) > 30
    picture = torch.from_numpy(imread(tmp_path / f"{name}.png"))
    assert picture[..., :3].permute(2, 0, 1).allclose(result.artwork)
    assert (tmp_path / "scenes.png").exists() and epsball.verify(tmp_path, MODEL, device="cpu")


def test_an_attack_cannot_choose_the_pose():
    @dataclass(frozen=True)
    class Placer(epsball.Attack):
        norms = ("patch",)

        def prepare(self, preparation):
            preparation.exhibit(preparation.threat.canvas(X))
            return self

        def run(self, search):
            candidates = search.x.clone()
            candidates[:, 0, :3, :3] = 1
            return candidates

    with pytest.raises(PluginError, match=r"'placer'.*not the run's patch in the pose"):
        evaluate(MODEL, DATA, attacks=Placer(), eps=0.2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": None}, "needs images apart"),
        ({"train_data": (X[:5], DATA[1][:5])}, "needs images apart"),
        ({"target": "random"}, "one class as target"),
        ({"eps": 10}, "share of the image"),
        ({"norm": "patch:turn=3"}, "Unknown option"),
        ({"norm": "patch", "attacks": "pgd"}, "not in patch"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, DATA, **({"attacks": "patch:steps=1", "n": 10} | settings))
