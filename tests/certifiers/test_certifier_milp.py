"""`milp` against a grid that is fine enough to be exact."""

import pytest
import torch
from torch import nn

import epsball
from epsball import Verdict
from epsball_plugins.certifiers import program
from specimens import codes, idle

EPS = 0.15


@pytest.fixture(scope="module")
def problem():
    """Two pixels, so that each ball can be searched in full."""
    torch.manual_seed(2)
    layers = nn.Linear(2, 12), nn.ReLU(), nn.Linear(12, 12), nn.LeakyReLU(0.1), nn.Linear(12, 3)
    model, x = nn.Sequential(nn.Flatten(), *layers).requires_grad_(False), torch.rand(24, 1, 1, 2)
    layers[0].weight *= 4
    for depth in (1, 3, 5):
        model[depth].bias -= model[: depth + 1](x).mean(0)
    return model, (x[:9], model(x[:9]).argmax(1))


def test_it_decides_every_example_as_the_grid_does(problem):
    model, (x, y) = problem
    offsets = torch.cartesian_prod(*[torch.linspace(-EPS, EPS, 61)] * 2).view(-1, 1, 1, 1, 2)
    grid = model((x + offsets).clamp(0, 1).flatten(0, 1)).argmax(1).view(-1, len(x))
    result = epsball.evaluate(*problem, eps=EPS, attacks=idle, certifier=["crown", "milp"])
    assert torch.equal(result.certified, (grid == y).all(0))
    assert not (result.verdicts == Verdict.OPEN).any()
    assert result.stages[-1].breaks > 0 and result.stages[-1].certified > 0
    broken = result.verdicts == Verdict.BROKEN
    assert (model(result.adversarial).argmax(1) != y)[broken].all()


@pytest.mark.parametrize("code", ["time-out", "too-large"])
def test_an_example_that_is_beyond_it_stays_open(problem, code, monkeypatch):
    if code == "too-large":
        monkeypatch.setattr(program, "MOST_WEIGHTS", 0)
    result = epsball.certify(*problem, eps=EPS, certifier="milp:seconds=1e-9")
    assert code in codes(result.flags) and (result.verdicts == Verdict.OPEN).any()
    assert torch.equal(
        result.certified, epsball.certify(*problem, eps=EPS, certifier="crown").certified
    )
