"""The harness's side: one pipeline, its records, `verify`, the command line and the kit."""

import json
from dataclasses import dataclass

import pytest
import torch

import epsball
from epsball import Verdict
from epsball.testing import check_certifier
from epsball_plugins.certifiers.ibp import IBP
from specimens import Around, codes, convolutional, evaluate, labelled, linear


@dataclass(frozen=True)
class Sure(epsball.Certifier):
    def run(self, task):
        return torch.ones(len(task), dtype=torch.bool)


@dataclass(frozen=True)
class Lenient(IBP):
    """Unsound by one part in a hundred of eps."""

    def margins(self, task, graph, ball):
        threat = epsball.Threat(ball.threat.norm, 0.99 * ball.threat.eps)
        return super().margins(task, graph, type(ball)(ball.x, threat))


def returning(make, **declared):
    return type("Given", (Sure,), {"run": lambda self, task: make(task), **declared})()


@pytest.fixture
def problem():
    return (model := linear()), labelled(model)


def test_each_example_gets_one_of_four_verdicts():
    model = convolutional()
    x, y = labelled(model, 60)
    y[0] = (y[0] + 1) % 4
    result = evaluate(model, (x, y), eps=0.05, certifier="ibp", shard_size=25)
    assert set(result.verdicts.tolist()) == set(Verdict)
    assert result.certified_accuracy == result.certified.double().mean() < result.robust_accuracy
    assert sum(stage.certified for stage in result.stages) == result.certified.sum()
    assert result.robust[result.certified].all() and result.radius is None
    assert torch.equal(result.robust, evaluate(model, (x, y), eps=0.05, shard_size=25).robust)


def test_cheap_certifiers_see_broken_examples_and_costly_ones_only_open_ones():
    model, seen = convolutional(), {}

    def spy(costly):
        def run(task):
            seen[costly] = len(task)
            return torch.zeros(len(task), dtype=torch.bool)

        return type(f"Spy{costly}", (Sure,), {"run": lambda _, t: run(t), "costly": costly})()

    data = labelled(model, 60)
    result = evaluate(model, data, eps=0.05, certifier=[spy(True), "ibp", spy(False)])
    assert seen == {False: 60, True: int((result.verdicts == Verdict.OPEN).sum())}


@pytest.mark.parametrize("unsound", [Sure(), returning(lambda t: torch.full((len(t),), 0.0299))])
def test_an_unsound_certifier_stops_the_run(problem, unsound, tmp_path):
    with pytest.raises(epsball.PluginError, match="a certificate is unsound"):
        evaluate(*problem, attacks="fab:steps=5", certifier=unsound, out=tmp_path)
    assert not (tmp_path / "record.json").exists()


def test_a_break_withdraws_a_statistical_certificate(problem):
    hopeful = returning(Sure().run, failure_probability=lambda self: 0.01)
    result = evaluate(*problem, certifier=hopeful)
    assert "refuted" in codes(result.flags)
    assert result.certified_accuracy == result.robust_accuracy < 1


@pytest.mark.parametrize(
    "make",
    [lambda task: None, lambda task: task.y, lambda task: torch.ones(1) > 0, lambda _: 1 / 0],
)
def test_a_failure_is_never_a_certificate(problem, make):
    with pytest.raises(epsball.PluginError, match="'given' stopped the run"):
        epsball.certify(*problem, certifier=returning(make), eps=0.03)


def test_a_nan_radius_is_no_certificate(problem):
    lost = returning(lambda task: torch.full((len(task),), torch.nan))
    assert epsball.certify(*problem, certifier=lost, eps=0).certified_accuracy == 0


@pytest.mark.parametrize(
    ("certifier", "rule"),
    [
        (Sure(), "unsound"),
        (Lenient(), "unsound"),
        (returning(lambda task: torch.full((len(task),), 0.5), costly=True), "unsound"),
        (returning(lambda task: task.x.zero_().flatten(1).any(1)), "changed its inputs"),
    ],
)
def test_the_kit_catches_a_faulty_certifier(certifier, rule):
    with pytest.raises(AssertionError, match=rule):
        check_certifier(certifier, norms="Linf", examples=1)


def test_an_unsupported_model_is_never_zero_percent(problem):
    model = Around(problem[0], lambda model, x: model(x.sqrt()))
    result = evaluate(model, problem[1], certifier="ibp")
    assert result.certified_accuracy is None and "unsupported" in codes(result.flags)
    assert "sqrt" in result.record.certifiers[0].unsupported
    with pytest.raises(epsball.Unsupported, match=r"unsupported: 'ibp' .* calls sqrt"):
        epsball.certify(model, problem[1], certifier="ibp", eps=0.03)


def test_without_attacks_only_certified_examples_are_robust(problem):
    bound = epsball.certify(*problem, certifier="ibp", eps=0.03)
    assert 0 < bound.certified_accuracy == bound.robust_accuracy < 1
    assert torch.equal(bound.robust, bound.certified) and bound.cost.backward == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"certifier": []}, "Name a certifier"),
        ({"certifier": "ipb"}, "Did you mean 'ibp'"),
        ({"certifier": ["ibp", "ibp"]}, "named twice"),
        ({"certifier": ["ibp", "smoothing"]}, "cannot share a run"),
        ({"certifier": "smoothing", "norm": "Linf"}, "works in L2"),
        ({"certifier": "ibp", "attacks": "pgd"}, "runs no attack"),
        ({"certifier": "ibp", "eps": None}, "Give eps"),
    ],
)
def test_bad_requests_are_refused(problem, settings, message):
    with pytest.raises(epsball.EpsballError, match=message):
        epsball.certify(*problem, **{"eps": 0.03} | settings)


def test_verify_proves_the_certificates_again(problem, tmp_path):
    model, data = problem
    honest = epsball.certify(model, data, certifier="ibp", eps=0.03, out=tmp_path / "honest")
    found = epsball.verify(honest.folder, model)
    assert found.ok and found.certificates == honest.certified.sum()
    assert found.robust_accuracy == honest.certified_accuracy

    forged = epsball.certify(model, data, certifier=Sure(), eps=0.03, out=tmp_path / "forged")
    with pytest.raises(epsball.EpsballError, match="'sure' is not installed"):
        epsball.verify(forged.folder, model)
    assert epsball.verify(forged.folder, model, certificates=False).certificates is None
    (problem,) = epsball.verify(forged.folder, model, certifier="ibp").problems
    assert problem.startswith(f"{int((~honest.certified).sum())} certificates could not")


def test_a_record_without_the_certifiers_fields_still_verifies(problem, tmp_path):
    evaluate(*problem, out=tmp_path)
    record = json.loads((tmp_path / "record.json").read_text())
    del record["certifiers"], record["certified_accuracy"], record["model"]["vote"]
    for stage in record["stages"]:
        del stage["certified"]
    (tmp_path / "record.json").write_text(json.dumps(record))
    assert epsball.verify(tmp_path, problem[0])


def test_the_command_line(cli, tmp_path):
    common = "mnist-robust", "-n", 6, "--eps", 0.001, "--certifier", "ibp"
    status, shown, _ = cli("evaluate", *common, "--attack", "fgsm")
    assert status == 0 and "the truth lies from" in shown and "0 broken" in shown
    summary = json.loads(cli("certify", *common, "--json", "--out", tmp_path / "run")[1])
    assert summary["certified_accuracy"] == summary["counts"]["certified"] / 6 > 0
    assert "certificates were shown again" in cli("verify", tmp_path / "run")[1]
    status, _, error = cli("leaderboard", "add", tmp_path / "run")
    assert status == 2 and "No attack ran" in error
    assert cli("certify", "mnist-robust")[0] == 2
