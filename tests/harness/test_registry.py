"""A bad plugin or a contested name harms only itself."""

import json
import sys
from dataclasses import dataclass

import pytest

import epsball
from epsball import EpsballError
from specimens import evaluate, labelled, linear

MODEL = linear()
DATA = labelled(MODEL, 4)
OFFERS = """
import epsball

@epsball.hookimpl
def epsball_attacks():
    print("chatter")
    return {offer}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a one-module distribution as pip would."""
    modules = []

    def lay_out(name, source):
        modules.append(name)
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[epsball]\nplugin = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield lay_out
    for name in modules:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import a_missing_module", "a_missing_module"),
        ("raise SystemExit('[red]bye[/bold]')", "[red]bye[/bold]"),
        (OFFERS.format(offer="['shaky']"), "must return a dict"),
        (OFFERS.format(offer="{}").replace("_attacks", "_atacks"), "epsball_atacks"),
    ],
)
def test_a_broken_plugin_is_listed_and_stops_only_a_run_that_needs_it(source, error, install, cli):
    install("shaky", source)
    code, out, _ = cli("plugins", "list")
    assert code == 0 and "Broken: shaky" in out and error in out and "pgd" in out
    (broken,) = json.loads(cli("plugins", "list", "--json")[1])["broken"]
    assert broken["distribution"] == "shaky" and error in broken["error"]
    assert evaluate(MODEL, DATA).clean_accuracy == 1
    with pytest.raises(EpsballError, match="plugin shaky is broken"):
        evaluate(MODEL, DATA, attacks="shaky")


def test_a_name_that_points_nowhere_fails_when_it_is_used(install):
    install("hollow", OFFERS.format(offer="{'gone': 'hollow:absent'}"))
    with pytest.raises(epsball.PluginError, match="'hollow/gone' failed to import"):
        evaluate(MODEL, DATA, attacks="gone")


def test_a_contested_name_is_reported_with_both_and_neither_wins(install, cli):
    install("rival", OFFERS.format(offer="{'pgd': 'specimens:idle'}"))
    assert "epsball/pgd or rival/pgd" in cli("plugins", "list")[1]
    listed = json.loads(cli("plugins", "list", "--json")[1])["attacks"]
    claims = {a["distribution"]: a["contested_by"] for a in listed if a["name"] == "pgd"}
    assert claims == {"epsball": ["rival"], "rival": ["epsball"]}
    with pytest.raises(EpsballError, match=r"(?=.*'epsball/pgd')(?=.*'rival/pgd')"):
        evaluate(MODEL, DATA, attacks="pgd")
    assert evaluate(MODEL, DATA, attacks="rival/pgd", eps=1).robust_accuracy == 1
    assert evaluate(MODEL, DATA, attacks="epsball/pgd", eps=1).robust_accuracy == 0
    assert evaluate(MODEL, DATA, attacks="fgsm").clean_accuracy == 1


def test_a_users_suite_cannot_carry_a_built_in_name():
    @dataclass(frozen=True)
    class Standard(epsball.Suite):
        version = 1

        def run(self, shard):
            pass

    assert evaluate(MODEL, DATA, suite=Standard()).record.suite.name == "unregistered/standard"


@pytest.mark.parametrize(
    ("model", "data", "settings", "nearest"),
    [
        (MODEL, DATA, {"attacks": "apdg-ce"}, "apgd-ce"),
        (MODEL, DATA, {"attacks": "PGD"}, "pgd"),
        (MODEL, DATA, {"attacks": "pgd:step=3"}, "steps"),
        (MODEL, DATA, {"suite": "auto-attack"}, "autoattack"),
        (MODEL, DATA, {"norm": "Linfinity"}, "Linf"),
        (MODEL, "cifar-10", {}, "cifar10"),
        ("mnist_robust", DATA, {}, "mnist-robust"),
        ("specimens:liner", DATA, {}, "linear"),
    ],
)
def test_an_unknown_name_suggests_the_nearest(model, data, settings, nearest):
    with pytest.raises(EpsballError, match=f"Did you mean '{nearest}'"):
        evaluate(model, data, **settings)
