"""A private board whose one track is the first 200 MNIST images, and a linear model for it."""

import io
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import epsball
from epsball.board.plots import Plot
from epsball_plugins.suites.standard.suite import Standard
from small_board import CODE, EPS, N, run, write_tracks


def step_towards_each_class(suite, shard):
    """Exact on a linear model, and far quicker than the rounds of `standard`."""
    search = shard.search("steps")
    for other in range(10):
        if search := search.remaining():
            logits = search.model(x := search.x.clone().requires_grad_())
            lead = logits[:, other] - logits.gather(1, search.y[:, None])[:, 0]
            (gradient,) = torch.autograd.grad(lead.sum(), x)
            search.submit((search.x + search.threat.eps * gradient.sign()).clamp(0, 1))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Holds the model's files and an honest run."""
    home, (x, y) = tmp_path_factory.mktemp("home"), epsball.load_data("mnist", 1000)
    flat, wanted = x.flatten(1), torch.eye(10)[y]
    weight = torch.linalg.solve(flat.T @ flat + 30 * torch.eye(784), flat.T @ wanted)
    save_file({"1.weight": weight.T.contiguous()}, home / "net.safetensors")
    (home / "net.py").write_text(CODE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Standard, "run", step_towards_each_class)
        run(home, home / "honest")
    return home


@pytest.fixture
def real_suite():
    """A test that asks for it gets `standard` as it is."""


@pytest.fixture
def board(home, tmp_path, monkeypatch, request):
    """The folder `leaderboard`, with no entries. Its plots are blank, since drawing is slow."""
    if "real_suite" not in request.fixturenames:
        monkeypatch.setattr(Standard, "run", step_towards_each_class)
    monkeypatch.chdir(tmp_path)
    digest = json.loads((home / "honest/record.json").read_text())["data"]["digest"]
    write_tracks({"n": N, "data_digest": digest, "eps": EPS})
    Image.new("RGB", (2, 2)).save(blank := io.BytesIO(), "png")
    monkeypatch.setattr(Plot, "_drawn", lambda plot: blank.getvalue())
    shutil.copytree(home / "honest", "honest")
    return Path("leaderboard")
