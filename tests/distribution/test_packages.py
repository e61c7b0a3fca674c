"""What pip builds and installs, with no network."""

import json
import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

import epsball
from epsball.cli import main

ROOT = Path(__file__).parents[2]
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"


def python(*arguments, **settings):
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


USES = {
    "model": "evaluate my-model -n 20 --attack fgsm",
    "attack": "evaluate -n 20 --eps 0.5 --attack my-attack:steps=10",
    "defense": "evaluate -n 20 --attack fgsm --defense my-defense",
    "detector": "evaluate -n 20 --eps 0 --detector my-detector --train-dataset train.npz",
    "certifier": "certify -n 20 --eps 1e-5 --certifier my-certifier",
    "corruption": "corruptions mnist-robust -n 20 --corruption my-corruption",
}


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    """A new plugin of each kind, installed by one call of pip into the folder `site`."""
    folder = tmp_path_factory.mktemp("workshop")
    with chdir(folder):
        for kind in USES:
            with pytest.raises(SystemExit, match="0"):
                main(["plugins", "new", f"my-{kind}", "--kind", kind])
        python("pip", "install", *OFFLINE, "--target", "site", *(f"./my-{kind}" for kind in USES))
    np.savez(folder / "train.npz", *epsball.load_data("mnist", n=200))
    return folder


@pytest.mark.parametrize("kind", USES)
def test_a_new_plugin_is_listed_passes_its_checks_and_runs(kind, workshop, cli, monkeypatch):
    monkeypatch.syspath_prepend(workshop / "site")
    monkeypatch.chdir(workshop)
    listed = json.loads(cli("plugins", "list", "--json")[1])
    (found,) = (item for item in listed[f"{kind}s"] if item["name"] == f"my-{kind}")
    assert found["distribution"] == f"epsball-my-{kind}" and found["summary"]
    checked = cli("plugins", "check", f"my-{kind}", "--examples", 2)
    assert checked[:2] == (0, f"The {kind} my-{kind} passed every check.\n")
    status, out, errors = cli(*USES[kind].split(), "--json")
    assert status == 0, errors
    figures = json.loads(out)
    assert f"my-{kind}" in out and figures["clean_accuracy"] >= 0.8
    assert (figures.get("robust_accuracy", 1) < 0.5) == (kind == "attack")


def test_a_new_plugins_own_tests_pass_through_the_pytest_plugin(workshop, monkeypatch):
    monkeypatch.syspath_prepend(workshop / "site")
    monkeypatch.chdir(workshop)
    options = "-q -p epsball.pytest_plugin -p no:cacheprovider --epsball-examples 0"
    assert pytest.main([*options.split(), *(f"my-{kind}" for kind in USES)]) == 0


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("../up", "attack", "letters, digits"),
        ("pgd", "attack", "is taken"),
        ("plugins", "attack", "is taken"),
        ("mine", "atack", "Did you mean 'attack'"),
        ("kept", "model", "already exists"),
    ],
)
def test_a_bad_name_or_kind_writes_nothing(name, kind, message, cli, tmp_path, monkeypatch):
    (tmp_path / "kept").mkdir()
    monkeypatch.chdir(tmp_path)
    status, _, errors = cli("plugins", "new", name, "--kind", kind)
    assert status == 2 and message in errors and list(tmp_path.rglob("*")) == [tmp_path / "kept"]


def test_a_wheel_built_from_the_sdist_holds_the_samples_weights_and_type_markers(tmp_path):
    python("hatchling", "build", "--target", "sdist", "--directory", tmp_path, cwd=ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    python("pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, sdist)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {item.filename: item.file_size for item in archive.infolist()}
    assert {
        "epsball/py.typed",
        "epsball/scaffold/templates/attack.txt",
        "epsball_plugins/py.typed",
        "epsball_plugins/datasets/samples/CREDITS.md",
        "epsball_plugins/datasets/samples/cifar10_test_first200.npz",
        "epsball_plugins/datasets/samples/mnist_test_first1000.npz",
        "epsball_plugins/models/mnist_robust.toml",
    } <= sizes.keys()
    assert 0 < sizes["epsball_plugins/models/mnist_robust.safetensors"] < 2_000_000
    packages = {name.partition("/")[0] for name in sizes if ".dist-info" not in name}
    assert packages == {"epsball", "epsball_plugins"}
