import json

import pytest
import torch

import epsball
from epsball import EpsballError
from specimens import Around, labelled, linear, pictures

MODEL = linear()
X = 0.3 + 0.4 * pictures(200)
DATA = X, MODEL(X).argmax(1).where(torch.arange(200) % 10 > 0, 0)
CENTRES = {"Linf": 0.015, "L2": 0.07, "L1": 0.14}


def exact(norm, eps):
    """The box is out of reach, so a linear model's radius is its margin over a dual norm."""
    weight, (x, y) = MODEL[1].weight.detach(), DATA
    logits = MODEL(x).detach()
    spans = epsball.Threat(norm, 1).norm.dual((weight[:, None] - weight).flatten(0, 1))
    radii = (logits.gather(1, y[:, None]) - logits) / spans.view(4, 4)[y]
    return float((radii.nan_to_num(torch.inf).amin(1) > eps).double().mean())


def only(curves):
    (points,) = curves.points.values()
    return points


@pytest.mark.parametrize("norm", CENTRES)
def test_a_linear_models_curve_is_the_closed_form(norm):
    points = only(epsball.curve(MODEL, DATA, norm=norm, eps=CENTRES[norm]))
    assert len(points) == 11 and points[0].eps == 0 and points[6].eps == CENTRES[norm]
    assert [p.robust_accuracy for p in points] == [exact(norm, p.eps) for p in points]
    assert 1 > points[0].robust_accuracy > points[6].robust_accuracy > points[-1].robust_accuracy


@pytest.mark.parametrize("search", [{"attacks": "apgd-t"}, {"attacks": "fab"}], ids=str)
def test_plain_attacks_give_the_closed_form_too(search):
    points = only(epsball.curve(MODEL, DATA, eps="0.02,0.005,0.01", **search))
    expected = [exact("Linf", eps) for eps in (0, 0.005, 0.01, 0.02)]
    assert [p.robust_accuracy for p in points] == pytest.approx(expected, abs=0.011)


def test_ten_budgets_cost_at_most_three_runs_and_agree_with_each():
    curves = epsball.curve("mnist-robust", n=40)
    alone = epsball.evaluate("mnist-robust", n=40)
    assert curves.results["mnist-robust"].cost.passes <= 3 * alone.cost.passes
    assert only(curves)[6][:2] == (0.3, alone.robust_accuracy)


def test_the_certified_curve_is_exact_for_a_linear_model():
    points = only(epsball.curve(MODEL, DATA, eps=[0.005, 0.01, 0.02], certifier="crown"))
    assert [p.certified_accuracy for p in points[1:]] == [exact("Linf", p.eps) for p in points[1:]]


def test_a_hidden_gradient_is_searched_at_every_budget():
    hidden = Around(MODEL, lambda model, x: model(x.detach()))
    data = tuple(part[:6] for part in DATA)
    curves = epsball.curve([hidden, MODEL], data, eps=[0.03, 0.06])
    first, second = curves.points.values()
    assert first == second and "gradients" in curves.tables()[0].notes[0]


def test_a_random_models_curve_starts_at_its_clean_accuracy_and_never_rises():
    noisy = Around(MODEL, lambda model, x: model(x + 0.02 * torch.randn_like(x)))
    curves = epsball.curve(noisy, DATA, n=30, eps=[1e-6, 2e-6, 0.02], attacks="pgd:steps=3")
    figures = [p.robust_accuracy for p in only(curves)]
    assert figures == sorted(figures, reverse=True) and figures[-1] < figures[0] - 0.2
    assert figures[0] == curves.results["Around"].clean_accuracy


def test_the_command_writes_tables_and_a_plot_and_each_run_verifies(cli, tmp_path):
    command = "curve mnist-robust -n 10 --attack fgsm --eps 8/255,0.1 --plot-format svg --json"
    code, out, _ = cli(*command.split(), "--out", tmp_path)
    assert code == 0 and [row["eps"] for row in json.loads(out)["curve"]] == [0, 8 / 255, 0.1]
    assert "8/255" in (tmp_path / "curve.md").read_text()
    assert (tmp_path / "curve.svg").exists() and epsball.verify(tmp_path / "1-mnist-robust")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eps": [0, 0]}, "above 0"),
        ({"eps": "0.1,much"}, "not a number"),
        ({"eps": [2, 4, 8]}, "Did you mean 2/255"),
        ({"eps": range(1000), "norm": "L2"}, "at most 200"),
        ({"eps": 0.1, "target": 1}, "no target"),
        ({"eps": 0.1, "norm": "patch"}, "needs a norm"),
        ({"eps": 0.1, "plot_format": "gif"}, "png, svg, pdf"),
    ],
)
def test_bad_input_is_refused(settings, message):
    with pytest.raises(EpsballError, match=message):
        epsball.curve(MODEL, labelled(MODEL), **settings)
