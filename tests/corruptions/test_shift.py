"""`epsball.shift`."""

import json

import numpy as np
import pytest
import torch

import epsball
from epsball.registry import Registry
from epsball.studies.shift_domains import Loader, capacity, mixture
from specimens import linear, pictures

RECIPE = {"defense": "standard", "epochs": 4, "lr": 0.05, "batch_size": 32, "eps": 0.01}
RECIPE |= {"validation": 8, "validation_steps": 1, "select": "last", "mean": 0.5, "std": 0.2}


def site(cue, seed, n=128):
    """The first row tells the class faintly. The last tells it loudly, as true or as false."""
    y, x = torch.arange(n) % 2, 0.3 * pictures(n, seed=seed) + 0.35
    sign = (2 * y - 1).view(-1, 1, 1)
    x[:, :, 0] += 0.1 * sign
    x[:, :, -1] += 0.35 * cue * sign
    return x, y


def shift(train, test, **settings):
    model = linear(2)
    torch.nn.init.zeros_(model[1].weight), torch.nn.init.zeros_(model[1].bias)
    return epsball.shift(RECIPE, train, test, model=model, device="cpu", **settings)


def test_two_domains_unlearn_a_cue_that_one_teaches_at_equal_cost():
    tests = {"alike": site(1, 3), "reversed": site(-0.5, 4)}
    report = shift([site(1, 1), site(-1, 2, n=200)], tests)
    assert report.worst()[1] > 0.9 and report.worst(1)[0] == "reversed" and report.worst(1)[1] < 0.2
    assert report.examples == 120
    x, y = tests["reversed"]
    alone = report.runs["train data 1"].model
    assert np.array_equal(report.correct["reversed"][1], alone(x).argmax(1) == y)


def test_a_mixture_has_equal_shares_and_no_image_twice():
    def blank(x, severity, generator):
        return torch.full_like(x, severity / 255)

    data = 0.5 + pictures(100) / 2, torch.arange(100)
    domains = Loader("train", data, data, Registry()).domains(["clean", blank])
    x, y = mixture(domains, capacity(domains), seed=0)
    assert sorted(y.tolist()) == list(range(100)) and torch.equal(x[:50], data[0][y[:50]])
    assert (255 * x[50:, 0, 0, 0]).round().long().bincount().tolist() == [0] + [10] * 5


@pytest.mark.parametrize(
    ("train", "test", "settings", "message"),
    [
        ("clean", "fog", {"test_data": None}, "images that clean trains on"),
        ("fog", "fog@2", {}, "Add one that is unseen"),
        ("clean", "fog@6", {}, "from 1 to 5"),
        ("clean", "fogg", {}, "Did you mean 'fog'"),
        (["fog", "fog"], "snow", {}, "twice"),
        ([], "snow", {}, "at least one"),
        ("clean", (pictures(4, (1, 5, 5)), [0] * 4), {}, "images of shape"),
        ("clean", "fog", {"overrides": {"n": 999}}, "only 128"),
        ("clean", "fog", {"data": None}, "recipe's dataset"),
    ],
)
def test_a_study_that_would_mislead_is_refused(train, test, settings, message):
    with pytest.raises(epsball.EpsballError, match=message):
        shift(train, test, **({"data": site(0, 1), "test_data": site(0, 2)} | settings))


def test_training_images_are_found_anywhere_in_a_test_domain():
    (x, y), (own, labels) = site(0, 1), site(0, 2)

    def mixed(count):
        return torch.cat([own, x.flip(0)[:count]]), torch.cat([labels, y.flip(0)[:count]])

    with pytest.raises(epsball.EpsballError, match="138 test images of leak, 10 are"):
        shift((x, y), {"leak": mixed(10)})
    tests, short = {"fog": "fog@3", "few": mixed(2)}, {"epochs": 1}
    report = shift(["clean", "fog"], tests, data=(x, y), test_data=site(0, 3), overrides=short)
    assert report.repeats == {"few": 2} and report.correct["few"].shape == (2, 128)
    kinds = [row["kind"] for row in report.summary()["shift"] if row["domain"] == "fog"]
    assert kinds == ["training", "unseen"] and report.worst(1)[0] == "few"


def test_the_command_leaves_training_domains_out_of_the_worst(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("epsball.training.history.write_plot", lambda *_: None)
    x, y = epsball.load_data("mnist", 60)
    np.savez("digits.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    recipe = RECIPE | {"model": "compact-cnn:width=2,channels=1,size=28", "dataset": "digits.npz"}
    (tmp_path / "r.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in recipe.items()))
    domains = "--train clean --train fog@1 --test clean --test fog@5 --alone none"
    options = "--set epochs=1 -n 10 --json --plot-format svg --out study"
    status, out, errors = cli("shift", "r.toml", *domains.split(), *options.split())
    assert status == 0, errors
    assert json.loads(out)["worst_domain"] == "fog@5"
    assert [row["kind"] for row in json.loads(out)["shift"]] == ["training", "unseen"]
    written = {path.name for path in (tmp_path / "study").iterdir()}
    assert {"shift.csv", "worst.md", "shift.svg", "1-all-2-domains"} <= written
