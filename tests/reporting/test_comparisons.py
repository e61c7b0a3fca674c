"""`epsball compare`, held to linear models' closed forms and to scipy's tests."""

import json

import pytest
import torch
from safetensors.torch import save_file
from scipy.stats import binomtest

import epsball
from epsball.studies.paired import holm, mcnemar
from specimens import Around, evaluate, idle, labelled, linear, pictures, signed_step

MODEL = linear()
DATA = labelled(MODEL)


def only_rows(rows):
    def attack(model, x, y, threat):
        chosen = (x[:, None] == DATA[0][rows]).flatten(2).all(2).any(1)
        return torch.where(chosen.view(-1, 1, 1, 1), signed_step(model, x, y, threat), x)

    return attack


def test_the_paired_test_is_exact_and_corrected():
    for first, second in [(0, 5), (12, 3), (7, 8), (400, 460), (4, 4)]:
        assert mcnemar(first, second) == pytest.approx(binomtest(first, first + second).pvalue)
    assert mcnemar(0, 0) == 1
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_each_attack_runs_alone_and_the_union_is_counted():
    whole = evaluate(MODEL, DATA, attacks=signed_step).broken
    attacks = [only_rows(slice(16)), only_rows(slice(8, 24)), idle]
    report = epsball.compare(MODEL, DATA, attacks=attacks, eps=0.03)
    rows = report.summary()["attacks"]
    low, middle, high = (int(part.sum()) for part in whole.split(8))
    assert min(low, middle, high) > 0
    assert [(row["attack"], row["breaks"], row["only"]) for row in rows] == [
        ("attack #1", low + middle, low),
        ("attack #2", middle + high, high),
        ("idle", 0, 0),
        ("(union)", low + middle + high, None),
    ]
    assert rows[3]["robust_accuracy"] == pytest.approx(1 - whole.double().mean())
    assert rows[3]["passes"] == sum(
        run.cost.passes for run in report.results["Sequential"].values()
    )
    assert [row["median_distance"] for row in rows[1:3]] == [pytest.approx(0.03), None]
    assert list(report.figures()) == ["attacks"]


def test_a_random_model_falls_to_attacks_that_break_different_halves():
    noisy = Around(MODEL, lambda model, x: model(x) + 0.01 * torch.randn(len(x), 4))
    halves = [only_rows(slice(12)), only_rows(slice(12, 24))]
    rows = epsball.compare(noisy, DATA, attacks=halves, eps=0.2).summary()["attacks"]
    assert [row["robust_accuracy"] for row in rows] == pytest.approx([0.5, 0.5, 0], abs=0.03)


def test_models_and_transfer_match_the_closed_form():
    first, second, eps = linear(2), linear(2, seed=5), 0.03
    for own, other in zip(second.parameters(), first.parameters(), strict=True):
        own.data = own.data + other.data
    x = 0.2 + 0.6 * pictures(60)
    y = first(x).argmax(1)
    sign = 2.0 * y - 1
    margins = [sign * model(x).diff()[:, 0] for model in (first, second)]
    normals = [model[1].weight.diff(dim=0)[0] for model in (first, second)]
    holds = [
        [m > eps * (w @ v.sign()) for m, w in zip(margins, normals, strict=True)] for v in normals
    ]
    models = {"a": first, "b": second}
    found = epsball.compare(models, (x, y), attacks="pgd", eps=eps, shard_size=25).summary()
    robust = holds[0][0], holds[1][1]
    figures = [row["robust_accuracy"] for row in found["models"]]
    assert figures == [int(mask.sum()) / 60 for mask in robust]
    (pair,) = found["pairs"]
    only = int((robust[0] & ~robust[1]).sum()), int((robust[1] & ~robust[0]).sum())
    assert (pair["only_first"], pair["only_second"]) == only
    assert pair["p"] == pytest.approx(binomtest(only[0], sum(only)).pvalue)
    for source, target, key in ((0, 1, "on b"), (1, 0, "on a")):
        tried = (margins[0] > 0) & (margins[1] > 0) & ~robust[source]
        fooled = tried & ~holds[source][target]
        assert found["transfer_examples"][source][key] == tried.sum() > fooled.sum() > 0
        assert found["transfer"][source][key] == int(fooled.sum()) / int(tried.sum())


def test_a_transferred_break_counts_against_a_masked_model():
    masked = Around(MODEL, lambda model, x: model(x.detach() + 0 * x))
    report = epsball.compare([MODEL, masked], DATA, attacks="fgsm", eps=0.03)
    bare, hidden = report.summary()["models"]
    assert report.results["Around"]["fgsm"].robust_accuracy == 1
    assert hidden["robust_accuracy"] == bare["robust_accuracy"] < 1
    assert hidden["only_by_transfer"] == round(24 * (1 - bare["robust_accuracy"]))
    assert "too weak" in report._repr_html_()


def test_stored_runs_compare_as_they_did_when_new(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("epsball.studies.comparison.Comparison.figures", lambda _: {})
    for seed in (0, 1):
        save_file(linear(10, (1, 28, 28), seed).state_dict(), f"w{seed}.safetensors")
    models = "mlp:depth=0@w0.safetensors", "mlp:depth=0@w1.safetensors"
    options = "--dataset", "mnist", "-n", 40, "--eps", 0.01, "--attack", "fgsm", "--attack", "bim"
    status, printed, errors = cli("compare", *models, *options, "--out", "out", "--json")
    assert status == 0, errors
    runs = sorted(tmp_path.glob("out/runs/*/*"))
    assert len(runs) == 4 and (tmp_path / "out/pairs.md").is_file()
    assert json.loads(cli("compare", *runs, "--json")[1]) == json.loads(printed)
    (tmp_path / "w1.safetensors").unlink()
    assert "no transfer matrix: w1 could not be loaded" in cli("compare", *runs)[1]
    assert "leave out eps" in cli("compare", *runs, "--eps", 0.1)[2]
    assert "not some of each" in cli("compare", runs[0], "mnist-robust")[2]


def test_runs_that_answer_other_questions_are_refused():
    run, other = evaluate(MODEL, DATA), (DATA[0].flip(0), DATA[1].flip(0))
    for rival, message in [
        (evaluate(MODEL, other), "same examples"),
        (evaluate(MODEL, DATA, eps=0.02), "same threat"),
        (evaluate(MODEL, DATA, target=1), "same targets"),
    ]:
        with pytest.raises(epsball.EpsballError, match=message):
            epsball.compare([run, rival])
    with pytest.raises(epsball.EpsballError, match="nothing to compare"):
        epsball.compare(MODEL, DATA, eps=0.1)


def test_a_slip_costs_no_attack():
    def never(model, x, y, threat):
        raise AssertionError

    with pytest.raises(epsball.EpsballError, match="'cw' works in L2"):
        epsball.compare(MODEL, DATA, attacks=[never, "cw"], norm="Linf", eps=0.1)
    with pytest.raises(epsball.EpsballError, match="Unknown model"):
        epsball.compare([MODEL, "nothing"], DATA, attacks=never, eps=0.1)
