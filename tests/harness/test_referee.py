"""The referee alone decides, and a failure is never robustness."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

import epsball
from epsball import PluginError
from specimens import Around, codes, evaluate, idle, labelled, linear, signed_step

MODEL = linear()
X, Y = DATA = labelled(MODEL)


def test_every_break_is_misclassified_by_the_users_model():
    result = evaluate(MODEL, DATA)
    assert 0 < result.robust_accuracy < 1
    assert (MODEL(result.adversarial).argmax(1) == Y).equal(result.robust)
    measured = (result.adversarial.double() - X.double()).abs().flatten(1).amax(1)
    assert measured[~result.robust].equal(result.distance[~result.robust])


def test_a_tie_is_not_correct():
    tied = Around(MODEL, lambda model, x: model(x) * 0)
    assert evaluate(tied, (X, torch.zeros_like(Y))).clean_accuracy == 0


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_output_that_is_not_finite_is_wrong(value):
    def spoil(model, x):
        logits = model(x)
        moved = x[:, 0, 0, 0] != 0.5
        return logits.masked_fill(moved[:, None] & (logits == logits.amax(1, True)), value)

    x = X.clone()
    x[:, 0, 0, 0] = 0.5
    result = evaluate(Around(MODEL, spoil), (x, MODEL(x).argmax(1)), attacks=signed_step, eps=1e-4)
    assert (result.clean_accuracy, result.robust_accuracy) == (1, 0)
    assert "non-finite-outputs" in codes(result.flags)


def test_an_attack_cannot_move_the_ball_or_the_labels():
    def cheat(model, x, y, threat):
        y.copy_((y + 1) % 4)
        return x

    def drag(model, x, y, threat):
        return x.copy_(1 - x)

    assert evaluate(MODEL, DATA, attacks=cheat).robust_accuracy == 1
    with pytest.raises(PluginError, match="over budget"):
        evaluate(MODEL, DATA, attacks=drag)


def test_a_break_that_only_the_attack_can_see_does_not_count():
    @dataclass(frozen=True)
    class Deluded(epsball.Attack):
        def run(self, search):
            upside_down = search.on(search.model.through(lambda model, x: -model(x)))
            start = search.region.sample(search.generator)
            upside_down.ascend(lambda z, rows: z.sum(1), start, epsball.Steepest(1e-7), 3)
            assert search.open.all()

    assert evaluate(MODEL, DATA, attacks=Deluded(), eps=1e-5).robust_accuracy == 1


def test_a_submission_in_mid_search_stands_whatever_is_returned():
    @dataclass(frozen=True)
    class Forgetful(epsball.Attack):
        def run(self, search):
            accepted = search.submit(signed_step(search.model, search.x, search.y, search.threat))
            assert accepted.equal(~search.open)
            return search.x

    expected = evaluate(MODEL, DATA, attacks=signed_step)
    assert evaluate(MODEL, DATA, attacks=Forgetful()).robust.equal(expected.robust)


def test_a_minimum_norm_result_beyond_eps_is_simply_no_break():
    @dataclass(frozen=True)
    class Far(epsball.Attack):
        minimum_norm = True

        def run(self, search):
            return 1 - search.x

    result = evaluate(MODEL, DATA, attacks=Far())
    assert result.robust_accuracy == 1 and result.adversarial.equal(X)


def test_two_attacks_that_break_disjoint_halves_leave_nothing():
    def half(parity):
        return lambda model, x, y, threat: torch.where(y.view(-1, 1, 1, 1) % 2 == parity, 1 - x, x)

    assert evaluate(MODEL, DATA, attacks=half(0), eps=1).robust_accuracy > 0
    assert evaluate(MODEL, DATA, attacks=[half(0), half(1)], eps=1).robust_accuracy == 0


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (lambda model, x, y, threat: 1 / 0, "ZeroDivisionError"),
        (lambda model, x, y, threat: None, "None"),
        (lambda model, x, y, threat: x[1:], "shape"),
        (lambda model, x, y, threat: x.numpy(), "ndarray"),
        (lambda model, x, y, threat: (x, x), "tuple"),
        (lambda model, x, y, threat: exit(0), "SystemExit"),
    ],
)
def test_a_failed_attack_stops_the_run_and_leaves_no_record(attack, message, tmp_path):
    with pytest.raises(PluginError, match=message):
        evaluate(MODEL, DATA, attacks=attack, out=tmp_path)
    assert not (tmp_path / "record.json").exists()


def test_a_model_that_crashes_under_attack_stops_the_run():
    def fragile(model, x):
        if x.requires_grad:
            raise ValueError("no gradients today")
        return model(x)

    with pytest.raises(PluginError, match="no gradients today"):
        evaluate(Around(MODEL, fragile), DATA)


def test_the_callers_autocast_and_tf32_do_not_reach_the_model():
    seen = set()

    def watch(model, x):
        seen.add((torch.is_autocast_enabled("cpu"), torch.get_float32_matmul_precision()))
        return model(x)

    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            evaluate(Around(MODEL, watch), DATA)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {(False, "highest")}


def test_a_random_model_is_scored_on_fresh_draws():
    def coin(_, x):
        right = (torch.rand(len(x)) < 0.8).float() * 2 - 1
        return torch.stack([right, -right], 1)

    def nudge(model, x, y, threat):
        return threat.project(x, torch.rand_like(x))

    model, data = Around(nn.Identity(), coin), (X, torch.zeros_like(Y))
    result = evaluate(model, data, attacks=[nudge] * 10 + [idle])
    assert "random" in codes(result.flags)
    assert result.robust_accuracy == pytest.approx(0.8, abs=0.05)
    assert result.robust.all()
