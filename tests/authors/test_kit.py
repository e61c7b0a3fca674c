"""The kit catches faults of a defense, detector, model or corruption, and passes the built-ins."""

import sys
from dataclasses import dataclass
from importlib.metadata import EntryPoint

import pytest
import torch
from torch import nn

import epsball
from epsball import testing
from epsball.registry import Registry
from epsball.testing import RuleBroken, check_defense, check_detector, check_model, check_plugin
from specimens import SHAPE, Around, linear


def transformation(apply, stand_in=None, random=False):
    members = {"apply": lambda self, x, generator: apply(x), "random": random}
    if stand_in:
        members["stand_in"] = lambda self, x, generator: stand_in(x)
    return type("Faulty", (epsball.Transformation,), members)()


def training(change):
    def loss(self, batch):
        return change(nn.functional.cross_entropy(batch.model(batch.x), batch.y))

    return type("Faulty", (epsball.TrainingDefense,), {"loss": loss})()


@pytest.mark.parametrize(
    ("defense", "rule"),
    [
        (lambda x: x * 1.01, r"leave \[0, 1\]"),
        (lambda x: x[..., 1:], "changed the shape"),
        (lambda x: x.float(), "float64 into torch.float32"),
        (lambda x: x.mul_(0.5), "changed its inputs"),
        (lambda x: x * torch.rand_like(x), "does not declare"),
        (lambda x: x.lerp(x.mean(), 0.1), "other images in its batch"),
        (lambda x: x.round(), "needs a usable `stand_in`"),
        (lambda x: x.sqrt(), "NaN or infinity"),
        (transformation(torch.clone, random=True), "never varies"),
        (transformation(torch.round, lambda x: 1 - x), "points the wrong way"),
        (training(lambda loss: loss * torch.nan), "NaN or infinite"),
        (training(lambda loss: loss.detach() + 0 * loss), "did not fall"),
    ],
)
def test_a_faulty_defense_is_caught(defense, rule):
    with pytest.raises(RuleBroken, match=rule):
        check_defense(defense, examples=0)


@pytest.mark.parametrize(
    ("corruption", "rule"),
    [
        (lambda x, severity, generator: x / 2, "the same images"),
        (lambda x, severity, generator: x[..., 1:], "changed the shape"),
        (lambda x, severity, generator: (x * 255).byte(), "float tensor"),
        (lambda x, severity, generator: x / x * x / severity, "NaN"),
        (lambda x, severity, generator: x.lerp(x.mean(), severity / 6), "other images"),
        (lambda x, severity, generator: x + severity * torch.rand_like(x), "global generator"),
        (lambda x, severity, generator: x - severity * torch.eye(x.shape[2]), "failed"),
    ],
)
def test_a_faulty_corruption_is_caught(corruption, rule):
    with pytest.raises(RuleBroken, match=rule):
        testing.check_corruption(corruption, examples=0)


@dataclass(frozen=True)
class Faulty(epsball.Detector):
    contrast_images = 0
    fault: str

    def fit(self, lessons):
        vars(self)["centre"] = lessons.reference.logits.mean(0)
        return {}

    def score(self, state, seen):
        if self.fault == "forgets":
            return (seen.logits - self.centre).norm(dim=1)
        if self.fault == "mixes":
            return (seen.logits - seen.logits.mean(0)).norm(dim=1)
        return seen.logits[:, 0] / (len(seen.logits) - 1)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [("forgets", "saved and loaded"), ("mixes", "other images"), ("divides", "NaN or infinite")],
)
def test_a_faulty_detector_is_caught(fault, rule):
    with pytest.raises(RuleBroken, match=rule):
        check_detector(Faulty(fault), examples=0)


@dataclass(frozen=True)
class Shifted(epsball.Model):
    """Wants its pixels centred, and says so only if `declares`."""

    trained, dataset, clean_accuracy = True, "mnist", 0.99
    declares: bool = False

    def build(self):
        return Around(epsball.load_model("mnist-robust"), lambda model, x: model(x / 4 + 0.75))

    def inputs(self, model):
        return epsball.Inputs(mean=[0.75], std=[0.25]) if self.declares else None


def counting(model, x):
    model[1].bias.add_(1e-9 + model[1].bias * 1e-6)
    return model(x)


@pytest.mark.parametrize(
    ("call", "rule"),
    [
        (lambda model, x: model(x).softmax(1), "not probabilities"),
        (lambda model, x: model(x - x.mean(0)), "other images"),
        (lambda model, x: model(x.log()), "NaN or infinite"),
        (counting, "changed the model"),
    ],
)
def test_a_faulty_model_is_caught(call, rule):
    with pytest.raises(RuleBroken, match=rule):
        check_model(Around(linear(), call), shape=SHAPE, examples=0)


def test_a_models_normalisation_must_be_inside_it_or_declared():
    check_model(Shifted(declares=True), examples=0)
    with pytest.raises(RuleBroken, match="normalisation missing"):
        check_model(Shifted(), examples=0)


def brighten(model, x, y, threat):
    return (x + 1.01 * threat.eps).clamp(0, 1)


def test_a_failure_is_shrunk_and_its_last_lines_repeat_it():
    with pytest.raises(RuleBroken, match=r"over budget(.|\n)*\(1, 1, 1, 1\): \[0.5\]") as first:
        testing.check_attack(brighten)
    repeat = "\n".join(map(str.strip, str(first.value).splitlines()[-2:]))
    with pytest.raises(RuleBroken) as again:
        exec(repeat, {"brighten": brighten})
    assert str(again.value) == str(first.value)


def test_the_command_exits_1_on_a_broken_rule_and_2_on_an_unknown_name(cli):
    status, out, _ = cli("plugins", "check", "small-cnn", "--shape", "3x5x5")
    assert status == 1 and "check_model('small-cnn', case=Case(" in out
    status, _, errors = cli("plugins", "check", "pdg")
    assert status == 2 and "Did you mean 'pgd'" in errors


SMALL = {
    "detector-network": "epochs=1,width=2",
    "preact-resnet18": "width=2",
    "wide-resnet": "depth=10,width=1",
    "compact-cnn": "width=4",
    "madry-cnn": "width=2,hidden=8",
    "total-variation": "steps=3",
    **dict.fromkeys(["pgd-at", "trades", "mart", "rocl", "advcl"], "steps=1"),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, claim.name)
        for kind in ("model", "defense", "detector", "corruption")
        for claim in Registry().claims(f"{kind}s")
        if claim.distribution == "epsball" and ".adapters." not in claim.offered
    ],
)
def test_every_built_in_passes(kind, name):
    assert check_plugin(f"{name}:{SMALL.get(name, '')}", kind, examples=0) == [kind]


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("EPSBALL_API = 2", "plugin API 2, and this epsball has API 1; upgrade epsball"),
        ("from epsball import Later\nEPSBALL_API = 2", "plugin API 2"),
        ("EPSBALL_API = 0", "upgrade the plugin"),
    ],
)
def test_a_plugin_for_another_api_is_reported(source, advice, tmp_path, monkeypatch):
    (tmp_path / "other_api.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry([EntryPoint("other", "other_api", "epsball")])
    sys.modules.pop("other_api", None)
    with pytest.raises(epsball.EpsballError, match=advice):
        registry.find("attacks", "its-attack")
