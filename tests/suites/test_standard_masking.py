"""Hiding a model's gradient must not raise its figure."""

import pytest
import torch
from torch import nn

from epsball_plugins.suites.standard import masking
from masks import HARMLESS, HIDING
from specimens import Around, codes, evaluate, labelled, linear, pictures

SHAPE = 1, 12, 12
MASKING_FLAGS = {"zero-gradients", "missing-gradients", "wrong-gradients", "random-search-wins"}


def network():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(144, 32), nn.ReLU(), nn.Linear(32, 10))
    model[1].bias.data = -0.5 * model[1].weight.data.sum(1)
    model[3].weight.data *= 20
    return model.eval()


MODEL = network()
DATA = labelled(MODEL, 40, SHAPE)


def standard(model, **settings):
    return evaluate(model, DATA, suite="standard", eps=4 / 255, **settings)


@pytest.fixture(scope="module")
def bare():
    result = standard(MODEL)
    assert 0.2 < result.robust_accuracy < 0.8 and not result.flags
    return result


@pytest.fixture
def short_square(monkeypatch):
    """Quicker, and it leaves the work to the repaired gradient."""
    monkeypatch.setattr(masking, "FULL_QUERIES", 5)


@pytest.mark.parametrize("name", HARMLESS)
def test_squashed_or_scaled_outputs_change_nothing(name, bare):
    result = standard(Around(MODEL, HARMLESS[name]))
    assert result.robust.equal(bare.robust)
    assert codes(result.flags) in ({"probabilities"}, {"logit-scale"})


@pytest.mark.parametrize("name", HIDING)
def test_a_hidden_gradient_is_flagged_and_repaired(name, bare, short_square):
    model = Around(MODEL, HIDING[name])
    result = standard(model)
    # Rounding the input moves the model's own boundary a little.
    slack = 2 if name in ("rounds to 8 bits", "casts to uint8", "through numpy") else 0
    assert (result.robust & ~bare.robust).sum() <= slack
    assert codes(result.flags) & MASKING_FLAGS and "gradient-replaced" in codes(result.flags)


def test_rounding_to_8_bits_costs_no_break_on_8_bit_images(short_square):
    x = (DATA[0] * 255).round() / 255
    plain, rounding = (
        evaluate(model, (x, MODEL(x).argmax(1)), suite="standard", eps=4 / 255)
        for model in (MODEL, Around(MODEL, HIDING["rounds to 8 bits"]))
    )
    assert 0.2 < plain.robust_accuracy < 0.8 and rounding.robust.equal(plain.robust)
    assert codes(rounding.flags) & MASKING_FLAGS


OTHER = linear(10, SHAPE, seed=5)
OUTPUTS = {
    "top class only": lambda z, x: (z == z.amax(1, keepdim=True)).float(),
    "margin of one": lambda z, x: z / z.topk(2).values.diff(dim=1).neg(),
    "another model's logits": lambda z, x: OTHER(x) + 1000 * nn.functional.one_hot(z.argmax(1), 10),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_logits_that_the_output_hides_are_found_inside(name, bare, short_square):
    result = standard(Around(MODEL, lambda model, x: OUTPUTS[name](model(x), x)))
    assert not (result.robust & ~bare.robust).any() and "inner-logits" in codes(result.flags)


@pytest.mark.parametrize("declared", [True, False])
def test_rounding_in_l2_is_attacked_at_its_thresholds(declared, short_square):
    """The class turns once five pixels round up. Each is 0.05 short, so that takes L2 0.112."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(144, 2))
    model[1].weight.data = torch.stack([torch.zeros(144), torch.ones(144)])
    model[1].bias.data = torch.tensor([4.5, 0])
    x = 0.3 * pictures(4, SHAPE)
    x[:, 0, 0, :5] = 0.45
    data, settings = (x, torch.zeros(4, dtype=torch.long)), {"suite": "standard", "norm": "L2"}
    settings["defenses"] = "quantize:bits=1" if declared else torch.round
    assert evaluate(model, data, eps=0.114, **settings).robust_accuracy == 0
    assert evaluate(model, data, eps=0.11, **settings).robust_accuracy == 1


def test_a_model_outside_torch_is_attacked_by_finite_differences(bare, short_square):
    w1, b1, w2, b2 = (parameter.detach().numpy() for parameter in MODEL.parameters())

    def call(_, x):
        hidden = (x.detach().flatten(1).numpy() @ w1.T + b1).clip(0)
        return torch.from_numpy(hidden @ w2.T + b2)

    result = standard(Around(nn.Identity(), call))
    assert result.robust.equal(bare.robust) and "gradient-estimated" in codes(result.flags)


@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.03), ("L1", 0.5)])
def test_a_black_box_with_one_hot_scores_gets_the_white_box_figure(norm, eps, monkeypatch):
    monkeypatch.setattr(masking, "FULL_QUERIES", 200)
    monkeypatch.setattr(masking, "WALK_FACTORS", (15, 15))
    data = labelled(model := linear(), 16)
    weight, bias = (parameter.detach().numpy() for parameter in model.parameters())

    def call(_, x):
        scores = x.detach().flatten(1).numpy() @ weight.T + bias
        return torch.from_numpy(scores == scores.max(1, keepdims=True)).float()

    settings = {"suite": "standard:effort=0.1", "norm": norm, "eps": eps}
    white, black = (evaluate(m, data, **settings) for m in (model, Around(nn.Identity(), call)))
    assert 0 < white.robust_accuracy < 0.8 and black.robust.equal(white.robust)
    assert "flat-scores" in codes(black.flags)


def test_a_front_that_is_flat_at_most_values_is_found_at_once(short_square):
    """Only values above 0.45 count. Two images can raise all theirs that far, and two cannot."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(144, 2))
    model[1].weight.data = torch.stack([torch.zeros(144), 1 + pictures(1, (144,))[0] / 9])
    model[1].bias.data = torch.tensor([50.0, 0])
    x = torch.full((4, *SHAPE), 0.22)
    x[:, 0, 0], x[2:, 0, 1:] = 0.5, 0.1
    clipped = Around(model, lambda model, x: model(((x - 0.45) * 10).clamp(0, 1)))
    result = evaluate(clipped, (x, torch.zeros(4, dtype=torch.long)), suite="standard", eps=0.3)
    assert result.robust.tolist() == [False, False, True, True]
    assert codes(result.flags) == {"zero-gradients", "gradient-replaced"}


def test_rounding_behind_a_step_that_mixes_pixels_is_attacked_at_its_thresholds(short_square):
    """Five means of four pixels are each 0.05 short of rounding up, so that takes L2 0.224."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    model[1].weight.data = torch.stack([torch.zeros(36), torch.ones(36)])
    model[1].bias.data = torch.tensor([4.5, 0])
    x = 0.2 * pictures(4, SHAPE)
    x[:, 0, :2, :10] = 0.45
    pooled = Around(model, lambda model, x: model(nn.functional.avg_pool2d(x, 2).round()))
    data = x, torch.zeros(4, dtype=torch.long)
    assert evaluate(pooled, data, suite="standard", norm="L2", eps=0.24).robust_accuracy == 0


def test_a_hidden_gradient_gets_square_at_its_full_budget():
    result = standard(Around(MODEL, HIDING["detaches"]), n=6)
    (square,) = (stage for stage in result.stages if stage.name == "square")
    assert square.forward >= 5000 * result.robust.sum() > 0


def test_random_search_beating_the_gradient_is_flagged(short_square):
    """The gradient is right, but a cliff that it cannot see lies within reach."""
    x = torch.full((8, *SHAPE), 0.5)

    def call(_, x):
        offsets = x.flatten(1) - 0.5
        margin = 1 + offsets[:, 0] - 10 * (offsets[:, 1:].abs().mean(1) > 0.099) * _tilted(x)
        return torch.stack([margin, torch.zeros_like(margin)], 1)

    data = x, torch.zeros(8, dtype=torch.long)
    result = evaluate(Around(nn.Identity(), call), data, suite="standard", eps=0.1)
    assert "random-search-wins" in codes(result.flags)
    assert result.robust_accuracy < 0.5


def _tilted(x):
    """Whether most columns are nearly constant, as in Square's first points."""
    return (x.std(2) < 1e-6).float().mean((1, 2)) > 0.9


@pytest.mark.parametrize(
    "settings",
    [{"norm": "L1", "eps": 0.6}, {"norm": "L0", "eps": 1}, {"target": "random", "eps": 0.04}],
    ids=str,
)
def test_other_norms_and_targets_are_repaired_too(settings, short_square):
    plain, hidden = (
        evaluate(model, DATA, n=16, suite="standard:effort=0.1", **settings)
        for model in (MODEL, Around(MODEL, lambda model, x: model(x.detach())))
    )
    assert not plain.flags and 0 < plain.broken.sum() <= hidden.broken.sum() < 16
    assert "gradient-replaced" in codes(hidden.flags)
