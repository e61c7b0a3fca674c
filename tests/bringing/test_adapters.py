"""Other libraries' attacks and models. Each test skips without its library."""

import sys
from importlib.util import find_spec

import pytest
import torch

import epsball
from epsball import EpsballError
from specimens import evaluate, labelled, linear

MODEL = linear(classes=2)
DATA = labelled(MODEL)


def needs(package):
    return pytest.mark.skipif(find_spec(package) is None, reason=f"{package} is not installed")


@pytest.mark.parametrize(
    "attack",
    [
        pytest.param("torchattacks:PGD,steps=12", marks=needs("torchattacks")),
        pytest.param("foolbox:LinfPGD,steps=8,rel_stepsize=1/3", marks=needs("foolbox")),
        pytest.param("adv-lib:pgd_linf,steps=8,relative_step_size=0.3", marks=needs("adv_lib")),
        pytest.param("art:ProjectedGradientDescent,max_iter=4", marks=needs("art")),
    ],
)
def test_a_peers_pgd_finds_the_exact_answer_on_a_linear_model(attack):
    result, exact = (evaluate(MODEL, DATA, attacks=name) for name in (attack, "fgsm"))
    assert 0 < result.robust_accuracy == exact.robust_accuracy < 1 and result.cost.backward
    for wrong, message in ((",stepz=1", "no setting 'stepz'"), (",eps=1", "comes from the run")):
        with pytest.raises(EpsballError, match=message):
            evaluate(MODEL, DATA, attacks=attack + wrong)
    with pytest.raises(EpsballError, match="not in L0"):
        evaluate(MODEL, DATA, attacks=attack, norm="L0", eps=1)


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("torchattacks", {"attacks": "torchattacks"}),
        ("foolbox.attacks", {"attacks": "foolbox"}),
        ("adv_lib.attacks", {"attacks": "adv-lib"}),
        ("art.attacks.evasion", {"attacks": "art"}),
        ("timm", {"model": "timm:resnet18"}),
        ("robustbench.utils", {"model": "robustbench:Standard"}),
        ("onnx", {"model": "net.onnx"}),
    ],
)
def test_a_missing_package_names_its_extra(module, use, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.onnx").touch()
    extra = module.partition(".")[0].replace("_", "-")
    with pytest.raises(EpsballError, match=rf"pip install 'epsball\[{extra}\]'"):
        evaluate(**{"model": MODEL, "data": DATA} | use)


def test_a_zoo_needs_a_name():
    with pytest.raises(EpsballError, match="write timm:NAME"):
        epsball.load_model("timm")


def test_a_torchvision_model_takes_own_weights_behind_its_normalisation(tmp_path):
    from torchvision.models import squeezenet1_1
    from torchvision.transforms.functional import normalize

    bare, x = squeezenet1_1(num_classes=3).eval(), torch.full((1, 3, 24, 24), 0.9)
    torch.save(bare.state_dict(), tmp_path / "own.pt")
    loaded = epsball.load_model("torchvision:squeezenet1_1,classes=3", weights=tmp_path / "own.pt")
    expected = bare(normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert torch.allclose(loaded(x), expected)
