"""Whatever a model returns, its logits are found, or the message says how to choose."""

from types import SimpleNamespace

import pytest
import torch

import epsball
from epsball import EpsballError
from specimens import Around, codes, evaluate, labelled, linear

MODEL = linear()
X, Y = DATA = labelled(MODEL)
ONE_LOGIT = linear(classes=1)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("attack", ["apgd-dlr:steps=10", "apgd-t:steps=10"])
def test_with_few_classes_a_margin_stands_in_for_dlr_and_the_record_says_so(classes, attack):
    model = linear(classes)
    result = evaluate(model, labelled(model), attacks=attack, eps=0.3)
    assert result.robust_accuracy == 0
    assert any("margin" in flag for flag in result.record.flags)


@pytest.mark.parametrize(
    ("finish", "threshold", "boundary"),
    [
        (lambda z: z, None, 0),
        (lambda z: z[:, 0], None, 0),
        (lambda z: z.squeeze(), None, 0),
        (lambda z: z, 0.7, 0.7),
        (torch.sigmoid, None, 0),
        (torch.sigmoid, 0.75, 1.0986123),
    ],
)
def test_one_output_is_scored_against_a_threshold(finish, threshold, boundary):
    gaps = ONE_LOGIT(X)[:, 0].detach() - boundary
    model = Around(ONE_LOGIT, lambda model, x: finish(model(x)))
    result = evaluate(model, (X, gaps > 0), threshold=threshold)
    assert result.clean_accuracy == 1 and 0 < result.robust_accuracy < 1
    reach = 0.03 * ONE_LOGIT[1].weight.abs().sum()
    assert result.robust[gaps.abs() > reach].all()
    assert not result.robust[gaps.abs() < 0.9 * reach].any()
    assert ("probabilities" in codes(result.flags)) == (finish is torch.sigmoid)


def test_multi_label_targets_are_refused():
    with pytest.raises(EpsballError, match="Multi-label"):
        evaluate(MODEL, (X, MODEL(X) > 0))


def test_a_thousand_logits_are_refused_for_ten_classes():
    with pytest.raises(EpsballError, match=r"1000 logits.*10 classes"):
        epsball.evaluate(linear(1000, (1, 28, 28)), "mnist", n=10, attacks="fgsm")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z, x: (z, x.flatten(1)),
        lambda z, x: (x.flatten(1), z),
        lambda z, x: [x, z, None],
        lambda z, x: {"features": x.flatten(1)[:, :4], "logits": z},
        lambda z, x: {"out": z, "loss": z.sum()},
        lambda z, x: SimpleNamespace(logits=z, hidden=x),
        lambda z, x: z[:, :, None, None],
    ],
)
def test_the_logits_are_found_where_that_is_clear(wrap):
    result = evaluate(Around(MODEL, lambda model, x: wrap(model(x), x)), DATA)
    assert result.adversarial.equal(evaluate(MODEL, DATA).adversarial)


def test_two_heads_need_a_choice():
    model = Around(MODEL, lambda model, x: {"main": model(x), "aux": model(x) * 2})
    with pytest.raises(EpsballError, match=r"main.*aux.*--output"):
        evaluate(model, DATA)
    assert evaluate(model, DATA, output="aux").record.model.output == "aux"
    with pytest.raises(EpsballError, match="no output 'axu'"):
        evaluate(model, DATA, output="axu")


@pytest.mark.parametrize(
    ("finish", "message"),
    [(lambda z: z.argmax(1), "class labels"), (lambda z: "cat", "must return a tensor")],
)
def test_an_output_without_scores_is_refused(finish, message):
    with pytest.raises(EpsballError, match=message):
        evaluate(Around(MODEL, lambda model, x: finish(model(x))), DATA)


def test_the_wrong_image_size_is_named():
    with pytest.raises(EpsballError, match=r"failed on images of shape \(1, 6, 5\)"):
        evaluate(MODEL, (X[..., :5], Y))
