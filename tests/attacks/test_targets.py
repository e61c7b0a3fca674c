"""A targeted run reaches its targets, and reports a success rate in place of a robust accuracy."""

import json

import pytest
import torch

import epsball
from builtin_attacks import QUICK_ATTACKS
from epsball import EpsballError
from specimens import Around, evaluate, labelled, linear, signed_step

MODEL = linear()
X, Y = labelled(MODEL)
Y[0] = (Y[0] + 1) % 4
DATA, CORRECT = (X, Y), MODEL(X).argmax(1) == Y
NOISY = Around(MODEL, lambda model, x: model(x + 0.01 * torch.randn_like(x)))


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (2, torch.full_like(Y, 2)),
        ("least-likely", MODEL(X).scatter(1, Y[:, None], torch.inf).argmin(1)),
        (Y.roll(1), Y.roll(1)),
    ],
    ids=["class", "least-likely", "tensor"],
)
def test_the_success_rate_is_over_correct_examples_of_other_classes(target, expected):
    result = evaluate(MODEL, DATA, target=target, eps=0.08, shard_size=10)
    counted = CORRECT & (expected != Y)
    reached = MODEL(result.adversarial).argmax(1) == expected
    assert result.target.equal(expected) and result.broken.equal(reached & counted)
    assert 0 < result.success_rate == int(result.broken.sum()) / int(counted.sum()) < 1
    assert result.robust_accuracy is None and "robust" not in repr(result)
    assert result.clean_accuracy == 23 / 24


def test_random_targets_are_wrong_classes_that_only_the_seed_moves():
    first, cut, other = (
        evaluate(MODEL, DATA, target="random", attacks="fgsm", **settings).target
        for settings in ({}, {"shard_size": 5, "n": 20}, {"seed": 1})
    )
    assert (first != Y).all() and set(((first - Y) % 4).tolist()) == {1, 2, 3}
    assert cut.equal(first[:20]) and not other.equal(first)


@pytest.mark.parametrize("attack", QUICK_ATTACKS)
def test_an_attack_goes_to_the_target_and_not_to_the_nearest_class(attack):
    result = evaluate(MODEL, DATA, n=8, target="least-likely", attacks=attack, eps=0.5)
    assert result.success_rate > 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": 4}, "targets go up to 4"),
        ({"target": -1}, "class number from 0"),
        ({"target": "cat"}, "class number from 0"),
        ({"target": 1.5}, "class number from 0"),
        ({"target": [1, 2]}, "2 targets for 24 examples"),
        ({"target": 1, "attacks": signed_step}, "'signed_step' is untargeted"),
        ({"target": 1, "suite": "autoattack"}, "'autoattack' is untargeted"),
        ({"target": 1, "certifier": "ibp"}, "'ibp' is untargeted"),
    ],
)
def test_what_cannot_be_targeted_is_refused(settings, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, DATA, **settings)


@pytest.mark.parametrize("model", [MODEL, NOISY], ids=["plain", "random"])
def test_a_targeted_run_verifies_and_a_false_rate_does_not(model, tmp_path):
    result = evaluate(model, DATA, target="random", eps=0.08, out=tmp_path)
    found = epsball.verify(tmp_path, model, device="cpu")
    assert found.ok and found.robust_accuracy is None
    assert found.success_rate == pytest.approx(result.success_rate, abs=0.05)
    record = json.loads((tmp_path / "record.json").read_text())
    record["verdicts"] = record["verdicts"].replace("b", "o")
    record["success"]["rate"] = 0
    (tmp_path / "record.json").write_text(json.dumps(record))
    assert not epsball.verify(tmp_path, model, device="cpu")


def test_the_command_line_never_shows_it_as_robust_accuracy(cli, tmp_path):
    command = "evaluate", "mnist-robust", "-n", 5, "--attack", "fgsm", "--target", 3
    status, text, _ = cli(*command, "--out", tmp_path)
    assert status == 0 and "Success rate" in text
    assert "Robust" not in text and "Standing" not in text
    shown = json.loads(cli(*command, "--json")[1])
    assert (shown["robust_accuracy"], shown["success_rate"], shown["target"]) == (None, 0, 3)
    status, _, errors = cli("leaderboard", "add", tmp_path)
    assert status == 2 and "targeted run" in errors
