"""Transfer, the substitute, EOT and BPDA, which each run another attack."""

import pytest
import torch
from safetensors.torch import save_file

from epsball import EpsballError, options
from epsball.testing import check_attack
from epsball_plugins.attacks.transfer import Transfer
from specimens import Around, evaluate, labelled, linear, pictures

MODEL = linear(classes=2)
X, Y = DATA = labelled(MODEL, 16)
EXACT = evaluate(MODEL, DATA, attacks="fgsm")
"""One step is the best attack on two linear classes."""


def shifted(amount):
    """The model, with an error in its weights."""
    twin = linear(classes=2)
    twin[1].weight.data += amount * linear(classes=2, seed=5)[1].weight.data
    return twin


def test_an_ensemble_averages_logits_and_its_passes_count_apart():
    def run(*surrogates):
        return evaluate(MODEL, DATA, attacks=Transfer(surrogate=surrogates, attack="bim:steps=3"))

    alone, both = run(shifted(3)), run(shifted(3), shifted(-3))
    assert both.robust.equal(EXACT.robust) and alone.robust_accuracy > both.robust_accuracy
    assert both.cost.surrogate == 2 * alone.cost.surrogate > 0
    assert both.cost.backward == both.queries.sum() == 0
    assert both.stages[-1].forward == len(X)


def test_transfer_goes_on_after_the_surrogate_is_broken():
    result = evaluate(MODEL, DATA, attacks=Transfer(surrogate=linear(classes=2)), eps=0.3)
    assert result.distance.tolist() == pytest.approx([0.3] * len(X))


def test_weights_alone_give_the_grey_box_and_leave_the_model_alone(tmp_path):
    save_file(shifted(3).state_dict(), path := tmp_path / "other.safetensors")
    grey = evaluate(MODEL, DATA, attacks=f"transfer:weights={path}")
    named = evaluate(MODEL, DATA, attacks=Transfer(surrogate=shifted(3)))
    assert grey.adversarial.equal(named.adversarial)
    assert MODEL[1].weight.equal(linear(classes=2)[1].weight)


def test_a_substitute_learns_from_labels_and_never_sees_a_test_image():
    asked = []

    def predict(x):
        asked.append(x.clone())
        return (x.mean((1, 2, 3)) > 0.5).long()

    x = (
        pictures(80) * 0.2
        + torch.linspace(0.3, 0.5, 80)[torch.arange(80) * 7 % 80, None, None, None]
    )
    data, attack = (x, predict(x)), "substitute:seeds=60,rounds=2,epochs=10"
    result = evaluate(predict, data, n=20, attacks=attack, eps=0.06)
    reachable = (x[:20].mean((1, 2, 3)) - 0.5).abs() < 0.03
    assert result.broken[reachable].all() and reachable.any()
    assert (result.stages[1].name, result.stages[1].forward) == ("substitute: preparation", 120)
    seeds = next(batch for batch in asked if len(batch) == 60)
    assert torch.cdist(seeds.flatten(1), x[:20].flatten(1)).min() > 0.1


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ("transfer", "name a surrogate"),
        (Transfer(surrogate=linear(classes=3)), "surrogate cannot be used.*3 logits"),
        ("transfer:surrogate=[a,b],weights=c", "2 surrogates but 1 weights"),
        ("substitute", "needs images apart"),
        ("eot:attack=square", "wraps gradient attacks"),
        ("bpda:attack=cw", "works in L2, not in Linf"),
    ],
)
def test_what_a_wrapper_lacks_is_named(attack, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(MODEL, DATA, attacks=attack)


@pytest.mark.parametrize(("inner", "norm", "eps"), [("bim", "Linf", 0.03), ("fab", "L2", 0.15)])
def test_bpda_finds_what_rounding_hides(inner, norm, eps):
    rounded = Around(MODEL, lambda model, x: model((x * 4096).round() / 4096))
    plain, hidden, bridged = (
        evaluate(model, DATA, attacks=attack, norm=norm, eps=eps).robust_accuracy
        for model, attack in [
            (MODEL, f"{inner}:steps=4"),
            (rounded, f"{inner}:steps=4"),
            (rounded, f"bpda:attack={inner}:steps=4"),
        ]
    )
    assert bridged == plain < hidden == 1


@pytest.mark.parametrize("inner", ["bim:steps=1", "fab:steps=1"])
def test_eot_averages_a_noisy_gradient_away(inner):
    def noisy(model, x):
        change = (x - x.detach()).flatten(1)
        return model(x) + 3 * torch.einsum("nd,ndc->nc", change, torch.randn(*change.shape, 2))

    model = Around(MODEL, lambda model, x: noisy(model, x) + 0.01 * torch.randn(len(x), 2))
    one, many = (
        evaluate(model, DATA, attacks=f"eot:attack={inner},draws={draws}", eps=0.08)
        for draws in (1, 60)
    )
    assert (one.cost.backward, many.cost.backward) == (len(X), 60 * len(X))
    assert many.robust_accuracy < one.robust_accuracy - 0.05


@pytest.mark.parametrize(
    "attack", ["transfer:attack=[patch:steps=1,batch=1]", "eot:attack=[ead:steps=2,rounds=1]"]
)
def test_a_wrapper_takes_the_threats_of_its_attack(attack):
    check_attack(attack, examples=1)


def test_a_value_in_brackets_keeps_its_commas():
    given = {"attack": "eot:attack=[pgd:steps=1,restarts=2],draws=3", "weights": "[a].pt"}
    assert options.split(options.written("transfer", given)) == ("transfer", given)
    assert options.pieces("a, [b:c=1,d=2]") == ["a", "b:c=1,d=2"]
