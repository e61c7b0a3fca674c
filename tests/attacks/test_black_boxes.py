"""Attacks on scores or labels: their queries and budgets, and plain functions as models."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.fft import dct
from torch import nn

import epsball
from epsball import EpsballError, PluginError
from epsball_plugins.attacks.simba import SimBA
from specimens import convolutional, evaluate, labelled, linear

MODEL = linear()
X, Y = DATA = labelled(MODEL, 8)
WEIGHT, BIAS = (parameter.detach().numpy() for parameter in MODEL.parameters())
ZOO = "zoo:steps=6,rounds=1,c=1,coordinates=36,step_size=0.02"
BUDGETS = {"square:queries=40": 40, "simba:queries=40": 40, ZOO: 6 * 73 + 1}
BUDGETS |= {"hopskipjump:queries=150,probes=30": 150}


class Service:
    """A model on numpy arrays, which counts the images that it is sent."""

    def __init__(self, labels):
        self.labels, self.seen = labels, 0

    def predict(self, images):
        self.seen += len(images)
        scores = images.astype(np.float64).reshape(len(images), -1) @ WEIGHT.T + BIAS
        return scores.argmax(1) if self.labels else scores


@pytest.mark.parametrize("attack", BUDGETS)
def test_reported_queries_equal_what_the_function_saw(attack):
    service = Service(labels="hop" in attack)
    result = evaluate(service.predict, DATA, attacks=attack, norm="L2", eps=0.4, shard_size=5)
    clean, stage = result.stages
    assert service.seen == result.cost.passes
    assert int(result.queries.sum()) == service.seen - clean.forward - stage.referee
    assert 0 < result.queries.min() <= result.queries.max() <= BUDGETS[attack]
    assert result.broken.any()
    assert (MODEL(result.adversarial).argmax(1) != Y).equal(result.broken)


def test_success_against_queries_is_what_each_smaller_budget_gives():
    def run(queries):
        attack = f"simba:queries={queries},basis=pixel"
        return evaluate(MODEL, DATA, attacks=attack, norm="L2", eps=0.6)

    curve = dict(run(50).success_by_queries)
    assert [curve[10], curve[20]] == [run(10).success_rate, run(20).success_rate]
    assert 0 < curve[10] < curve[20]


def test_a_module_that_counts_its_calls_is_not_swapped_for_a_copy():
    class Counter(nn.Sequential):
        seen = 0

        def forward(self, x):
            self.seen += len(x)
            return super().forward(x)

    data = labelled(model := Counter(*convolutional()).eval(), 4)
    model.seen = 0
    assert evaluate(model, data, attacks="square:queries=9").cost.passes == model.seen


@pytest.mark.parametrize("settings", [{"attacks": "square"}, {"suite": "standard"}])
def test_a_model_that_gives_labels_refuses_attacks_that_need_more(settings):
    with pytest.raises(EpsballError, match="returns class labels"):
        evaluate(Service(labels=True).predict, DATA, **settings)


def test_a_label_that_the_data_lacks_is_a_break():
    def predict(images):
        return [0 if image.max() == 0 else 7 for image in np.asarray(images)]

    data = torch.zeros(2, 1, 2, 2), [0, 0]
    assert evaluate(predict, data, attacks="hopskipjump:queries=30").robust_accuracy == 0


def _greedy(deed):
    @dataclass(frozen=True)
    class Greedy(epsball.Attack):
        access = "scores"

        def run(self, search):
            deed(search)

        def query_budget(self):
            return 3

    return Greedy()


@pytest.mark.parametrize(
    ("deed", "message"),
    [
        (lambda s: [s[-1:].model(s.x[-1:]) for _ in range(4)], "budget of 3"),
        (lambda s: s[:1].model(s.x[:4]), "budget of 3"),
        (lambda s: [s.submit(s.x * (1 - 1e-6)) for _ in range(8)], "budget of 3"),
        (lambda s: s.run(SimBA()), "access to scores only"),
    ],
    ids=["one example", "one batch", "through the referee", "through another attack"],
)
def test_there_is_no_way_round_the_budget(deed, message):
    with pytest.raises(PluginError, match=f"'greedy'.*{message}"):
        evaluate(MODEL, DATA, attacks=_greedy(deed))


def test_simbas_waves_are_the_orthonormal_dct():
    assert SimBA()._axis(7, X).numpy() == pytest.approx(dct(np.eye(7), norm="ortho").T, abs=1e-6)
