"""The suite `standard`, against exact answers."""

import pytest
import torch
from torch import nn

import epsball
from specimens import Around, codes, evaluate, linear, pictures

SHAPE = 1, 6, 6


def radii(model, x, norm):
    """The labels of `x` under a linear model, and the exact distance to another class."""
    logits, weight = model(x).detach(), model[1].weight.detach()
    y = logits.argmax(1)
    slopes = (weight[y, None] - weight).norm({"Linf": 1, "L2": 2}[norm], dim=2)
    return y, ((logits.amax(1, keepdim=True) - logits) / slopes).nan_to_num(torch.inf).amin(1)


def central(n):
    return 0.3 + 0.4 * pictures(n)


@pytest.mark.parametrize("norm", ["Linf", "L2"])
@pytest.mark.parametrize("classes", [2, 10, 100])
def test_it_finds_the_exact_answer_on_linear_models(norm, classes):
    model, x = linear(classes), central(100)
    y, radius = radii(model, x, norm)
    eps = float(radius.quantile(0.5))
    result = evaluate(model, (x, y), suite="standard", norm=norm, eps=eps)
    assert result.robust.equal(radius > eps) and not result.flags


def test_an_example_costs_about_the_same_with_many_classes():
    def cost(classes):
        model, x = linear(classes), central(200)
        y, radius = radii(model, x, "Linf")
        return evaluate(model, (x, y), suite="standard", eps=float(radius.median())).cost.passes

    assert max(cost(100), cost(1000)) <= 1.5 * cost(10)


def test_it_breaks_more_than_pgd_with_fewer_passes_alone_or_in_company():
    settings = {"n": 100, "eps": 0.34, "device": "cpu"}
    result = epsball.evaluate("mnist-robust", **settings)
    plain = epsball.evaluate("mnist-robust", attacks="pgd:steps=50", **settings)
    assert result.cost.passes < plain.cost.passes
    assert not (result.robust & ~plain.robust).any()
    hard = plain.robust & ~result.robust
    assert hard.any() and result.record.suite.name == "standard"
    alone = epsball.evaluate("mnist-robust", **settings | {"n": int(hard.nonzero()[0]) + 1})
    assert not alone.robust[-1]


def test_effort_scales_the_budget():
    model, x = linear(10), central(300)
    data = x, model(x).argmax(1)

    def rounds(effort):
        stages = evaluate(model, data, suite=f"standard:effort={effort}", eps=0.002).stages
        return sum(stage.backward for stage in stages if stage.name.endswith("runs"))

    assert rounds(3) == pytest.approx(3 * rounds(1), rel=0.25)


def test_a_random_model_gets_near_its_exact_chance():
    """With Gaussian input noise, a linear model is right with chance Phi(margin / spread)."""
    model, x, sigma, eps = linear(2), central(60), 0.1, 0.02
    y, radius = radii(model, x, "Linf")
    normal = (model[1].weight[0] - model[1].weight[1]).detach()
    exact = torch.special.ndtr((radius - eps) * normal.norm(1) / (sigma * normal.norm())).mean()
    noisy = Around(model, lambda model, x: model(x + sigma * torch.randn_like(x)))
    result = evaluate(noisy, (x, y), suite="standard", eps=eps)
    assert result.robust_accuracy == pytest.approx(float(exact), abs=0.03)
    assert result.interval[0] < exact < result.interval[1] < result.clean_accuracy + 0.1
    assert "random" in codes(result.flags) and "wrong-gradients" not in codes(result.flags)


def test_late_breaks_are_reported_with_an_effort_to_try():
    class Late(epsball.Suite):
        version = 1

        def run(self, shard):
            search = shard.search("late")
            search.model(search.x.repeat(20, 1, 1, 1))
            shard.attack(Step())

        def advice(self):
            return "try effort=4"

    class Step(epsball.Attack):
        def run(self, search):
            return (search.x + search.threat.eps).clamp(0, 1)

    model = nn.Sequential(nn.Flatten(), nn.Linear(36, 2))
    model[1].weight.data = torch.stack([torch.zeros(36), torch.ones(36) / 36])
    model[1].bias.data = torch.tensor([0.5, 0])
    x = torch.linspace(0.3, 0.49, 20).view(-1, 1, 1, 1).expand(-1, *SHAPE)
    result = evaluate(model, (x, torch.zeros(20, dtype=torch.long)), suite=Late(), eps=0.095)
    (flag,) = result.flags
    assert flag.startswith("still-improving") and "9 more of 20" in flag and "effort=4" in flag
    passes, breaks = zip(*result.record.convergence, strict=True)
    assert list(passes) == sorted(passes) and (breaks[-3], breaks[-1]) == (0, 9)
