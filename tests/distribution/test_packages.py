"""What pip builds and installs, with no network."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"


def python(*arguments, **settings):
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_separate_package_adds_an_attack_through_its_entry_point(tmp_path):
    python("pip", "install", *OFFLINE, "--target", tmp_path, HERE / "outside_package")
    command = "epsball evaluate -n 50 --eps 0.5 --attack fade:share=1 --json"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    found = json.loads(python(*command.split(), env=environment, cwd=tmp_path))
    assert found["attacks"] == [{"name": "fade", "version": None, "options": {"share": 1}}]
    assert found["robust_accuracy"] < 0.3 < found["clean_accuracy"]


def test_a_wheel_built_from_the_sdist_holds_the_samples_weights_and_type_markers(tmp_path):
    python("hatchling", "build", "--target", "sdist", "--directory", tmp_path, cwd=ROOT)
    (sdist,) = tmp_path.glob("*.tar.gz")
    python("pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, sdist)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {item.filename: item.file_size for item in archive.infolist()}
    assert {
        "epsball/py.typed",
        "epsball_plugins/py.typed",
        "epsball_plugins/datasets/samples/CREDITS.md",
        "epsball_plugins/datasets/samples/cifar10_test_first200.npz",
        "epsball_plugins/datasets/samples/mnist_test_first1000.npz",
        "epsball_plugins/models/mnist_robust.toml",
    } <= sizes.keys()
    assert 0 < sizes["epsball_plugins/models/mnist_robust.safetensors"] < 2_000_000
    packages = {name.partition("/")[0] for name in sizes if ".dist-info" not in name}
    assert packages == {"epsball", "epsball_plugins"}
