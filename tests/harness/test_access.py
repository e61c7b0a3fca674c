"""Access is enforced, and every pass is counted."""

from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import epsball
from builtin_attacks import QUICK_ATTACKS
from epsball import PluginError
from specimens import Around, convolutional, evaluate, labelled, linear, signed_step

MODEL = linear()
X, Y = DATA = labelled(MODEL)
PASSES = Counter()


class Turnstile(torch.autograd.Function):
    """Counts in a global, so that every copy of a model is counted too."""

    @staticmethod
    def forward(context, x):
        PASSES["forward"] += len(x)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        PASSES["backward"] += len(gradient)
        return gradient


def counted(model, noise=0):
    PASSES.clear()
    if noise:
        return Around(model, lambda m, x: m(Turnstile.apply(x) + noise * torch.randn_like(x)))
    return Around(model, lambda m, x: m(Turnstile.apply(x)))


def assert_all_counted(result):
    assert (result.cost.forward, result.cost.backward) == (PASSES["forward"], PASSES["backward"])
    assert sum(stage.forward + stage.backward for stage in result.stages) == PASSES.total()


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("attack", [*QUICK_ATTACKS, signed_step])
def test_an_attacks_passes_equal_an_independent_count(attack, noise):
    data = labelled(model := convolutional(), 10)
    assert_all_counted(evaluate(counted(model, noise), data, attacks=attack, shard_size=6))


def test_the_default_suites_passes_equal_an_independent_count():
    data = labelled(model := convolutional(), 6)
    assert_all_counted(evaluate(counted(model), data, suite=None))


def declaring(declared, deed, budget=None):
    @dataclass(frozen=True)
    class Probe(epsball.Attack):
        access = declared

        def run(self, search):
            deed(search)

        def query_budget(self):
            return budget

    return Probe()


@pytest.mark.parametrize("access", ["scores", "labels"])
@pytest.mark.parametrize(
    "deed",
    [
        lambda s: s.model(s.x.requires_grad_()),
        lambda s: s.model.tuned()(s.x.requires_grad_()),
        lambda s: s.model.slope(s.x, lambda z, rows: z.sum(1), torch.arange(len(s))),
        lambda s: s.model.features(s.x, ["0"]),
        lambda s: s.model.limited("gradients"),
    ],
)
def test_gradients_are_refused_unless_declared(access, deed):
    with pytest.raises(PluginError, match=f"'probe'.*declared access to {access} only"):
        evaluate(MODEL, DATA, attacks=declaring(access, deed))


def test_access_to_labels_shows_only_labels():
    seen = []
    evaluate(
        MODEL, DATA, attacks=declaring("labels", lambda s: seen.extend([s.model(s.x), s.logits]))
    )
    assert len(seen) == 2
    assert all(logits.equal(nn.functional.one_hot(Y).float()) for logits in seen)


def test_a_plugin_does_not_hold_the_weights():
    seen = []
    evaluate(MODEL, DATA, attacks=declaring("scores", lambda s: seen.extend(s.model.parameters())))
    assert [parameter.numel() for parameter in seen] == [0]


@pytest.mark.parametrize(
    "ask",
    [lambda s: s.model(s.x), lambda s: s.model(s.x[:1], torch.zeros(1, dtype=torch.long))],
    ids=["in total", "on one example"],
)
def test_a_query_budget_is_enforced_exactly(ask):
    def asking(times):
        return declaring("scores", lambda s: [ask(s) for _ in range(times)], budget=3)

    assert evaluate(MODEL, DATA, attacks=asking(3)).robust_accuracy == 1
    with pytest.raises(PluginError, match="budget of 3 queries"):
        evaluate(MODEL, DATA, attacks=asking(4))
