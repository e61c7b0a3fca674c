import json
import subprocess
import sys

import pytest

import epsball
from epsball.hookspecs import KINDS

HEAVY = {"torch", "numpy", "pandas", "scipy", "hypothesis", "matplotlib"}


def imported_by(*arguments):
    command = [sys.executable, "-v", "-m", "epsball", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    modules = {line.split("'")[1] for line in lines if line.startswith("import '")}
    assert "epsball.cli" in modules
    return modules


@pytest.mark.parametrize("command", ["--help", "evaluate --help", "plugins list", "--version"])
def test_looking_around_imports_nothing_heavy(command):
    assert not imported_by(*command.split()) & HEAVY


def test_evaluating_imports_only_what_it_needs():
    needless = {"pandas", "hypothesis", "matplotlib", "torchvision", "torch._dynamo", "scipy.stats"}
    assert not imported_by("evaluate", "-n", "4", "--attack", "fgsm") & needless


def test_version(cli):
    assert cli("--version") == (0, f"epsball {epsball.__version__}\n", "")


def test_plugins_list_maps_each_kind_to_names_with_summaries(cli):
    listed = json.loads(cli("plugins", "list", "--json")[1])
    assert list(listed) == [*KINDS, "broken"] and not listed["broken"]
    assert {"pgd", "square"} <= {attack["name"] for attack in listed["attacks"]}
    summaries = [item["summary"] for kind in KINDS for item in listed[kind]]
    assert all(summary.endswith(".") for summary in summaries)
