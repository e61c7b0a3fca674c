"""Scripts for AutoAttack and RobustBench work with only their import changed."""

import json

import pytest
import torch
from PIL import Image

from epsball import EpsballError, load_data
from epsball.compat import AutoAttack, benchmark
from epsball.loading.examples import load_examples
from epsball.registry import Registry
from epsball_plugins.suites import autoattack
from specimens import evaluate, labelled, linear

MODEL = linear()
X, Y = labelled(MODEL, 8)


@pytest.mark.parametrize(
    ("version", "suite"),
    [("standard", autoattack.AutoAttack), ("rand", autoattack.AutoAttackRandom)],
)
def test_a_version_runs_the_published_budgets(version, suite):
    adversary = AutoAttack(MODEL, norm="Linf", eps=0.5, version=version)
    found = adversary.run_standard_evaluation(X, Y, bs=4)
    assert (MODEL(found).argmax(1) != Y).all() and (found - X).abs().max() <= 0.5
    published = evaluate(MODEL, (X, Y), eps=0.5, attacks=list(suite.stages.values()))
    assert adversary.result.record.attacks == published.record.attacks


def test_custom_attacks_labels_and_the_log(tmp_path, capsys):
    log = tmp_path / "log.txt"
    adversary = AutoAttack(lambda x: MODEL(x), "L2", 0.2, 0, False, version="custom", log_path=log)
    adversary.attacks_to_run = ["apgd-ce", "fab"]
    adversary.apgd.n_restarts, adversary.apgd.n_iter, adversary.fab.n_iter = 2, 5, 2
    each = adversary.run_standard_evaluation_individual(X, Y, bs=8)
    assert list(each) == ["apgd-ce", "fab"] and each["fab"].shape == X.shape
    found, labels = adversary.run_standard_evaluation(X, Y, return_labels=True)
    assert torch.equal(labels, MODEL(found).argmax(1))
    assert 0 < adversary.clean_accuracy(found, Y) == adversary.result.robust_accuracy < 1
    assert adversary.result.record.attacks[0].options["restarts"] == 2
    assert "robust accuracy: " in log.read_text() and not capsys.readouterr().out


def test_benchmark_returns_both_accuracies_and_updates_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, (x, y) = linear(10, (3, 32, 32)), load_data("cifar10", 40)
    (path := tmp_path / "model_info/cifar10/Linf/Mine.json").parent.mkdir(parents=True)
    path.write_text('{"link": "kept"}')
    clean, robust = benchmark(
        model, 40, "cifar10", "Linf", True, "Mine", eps=8 / 255, device=torch.device("cpu")
    )
    assert 0 == robust < clean == (model(x).argmax(1) == y).sum().item() / 40
    stored = json.loads(path.read_text())
    assert (stored["link"], float(stored["clean_acc"])) == ("kept", round(100 * clean, 2))
    flipped = benchmark(model, 40, eps=0, suite="standard", preprocessing=lambda image: x[0] * 0)
    assert flipped[0] == (model(x * 0).argmax(1) == y).sum().item() / 40


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: AutoAttack(MODEL, is_tf_model=True), "is_tf_model"),
        (lambda: AutoAttack(MODEL, plus=True), "plus"),
        (lambda: AutoAttack(MODEL, attacks_to_run=["fab"]), "attacks_to_run"),
        (lambda: setattr(AutoAttack(MODEL).apgd, "thr_decr", 0.5), "apgd.thr_decr"),
        (lambda: AutoAttack(MODEL).run_standard_evaluation(X, Y, state_path="s"), "state_path"),
        (lambda: benchmark(MODEL, threat_model="corruptions"), "threat_model"),
        (lambda: benchmark(MODEL, eps=0.1, aa_state_path="s"), "aa_state_path"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(call, name):
    with pytest.raises(EpsballError, match=f"cannot honour {name}"):
        call()


def test_benchmark_reads_robustbenchs_own_imagenet_images(tmp_path):
    (tmp_path / "val").mkdir()
    spec = f"imagenet:root={tmp_path},subset=robustbench"
    path, label = load_examples(spec, None, Registry()).source.files[0]
    path.parent.mkdir()
    Image.new("RGB", (8, 8)).save(path, "JPEG")
    layer = torch.nn.Linear(3, 1000)
    layer.bias.data[label] = 100
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), layer)
    settings = {"data_dir": tmp_path, "preprocessing": "Res224", "eps": 0, "suite": "standard"}
    assert benchmark(model, 1, "imagenet", **settings) == (1, 1)
