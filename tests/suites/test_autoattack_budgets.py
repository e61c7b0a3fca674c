"""A suite that carries AutoAttack's name spends AutoAttack's budget."""

import pytest
import torch

from epsball import EpsballError
from specimens import Around, evaluate, labelled, linear

MODEL = linear(12)
DATA = labelled(MODEL, 1)


def spent(result):
    assert result.robust_accuracy == 1
    return {stage.name: (stage.forward, stage.backward) for stage in result.stages}


def test_a_survivor_gets_the_published_budget():
    stages = spent(evaluate(MODEL, DATA, suite="autoattack", eps=1e-5))
    del stages["clean"]
    assert list(stages.items()) == [
        ("apgd-ce", (101, 100)),
        ("apgd-t", (9 * 101, 9 * 100)),
        ("fab-t", (9 * 200, 9 * 100)),
        ("square", (5000, 0)),
    ]


def test_the_random_version_averages_twenty_draws_a_step():
    noisy = Around(MODEL, lambda model, x: model(x + 1e-3 * torch.randn_like(x)))
    stages = spent(evaluate(noisy, DATA, suite="autoattack-rand", eps=1e-5))
    assert list(stages) == ["clean", "apgd-ce", "apgd-dlr", "fresh draws"]
    assert stages["apgd-ce"][1] == stages["apgd-dlr"][1] == 20 * 100


@pytest.mark.parametrize("suite", ["autoattack:steps=10", "autoattack-rand:draws=2"])
def test_the_budget_cannot_be_changed(suite):
    with pytest.raises(EpsballError, match="option"):
        evaluate(MODEL, DATA, suite=suite)
