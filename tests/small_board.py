"""What the leaderboard's tests share."""

import json
from pathlib import Path

import epsball

N, EPS = 200, 0.04
ENTRY = Path("leaderboard/entries/small/net.json")
CODE = """\
import torch
from torch import nn


class Noise(nn.Module):
    def forward(self, x):
        return x + 0.01 * torch.randn_like(x)


def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10, bias=False))


def noisy():
    return build().append(Noise())
"""


def run(home, folder, builder="build", **settings):
    model, usual = f"{home}/net.py:{builder}", {"n": N, "eps": EPS}
    weights = home / "net.safetensors"
    return epsball.evaluate(model, "mnist", weights=weights, out=folder, **usual | settings)


def write_tracks(changes):
    """One track, which is the first built-in one but for `changes`."""
    content = json.loads((Path(epsball.__file__).parent / "board/tracks.json").read_text())
    content["tracks"] = [content["tracks"][0] | {"name": "small", "title": "Small"} | changes]
    Path("leaderboard").mkdir(exist_ok=True)
    Path("leaderboard/tracks.json").write_text(json.dumps(content))


def read(path=ENTRY):
    return json.loads(path.read_text())


def edit(path=ENTRY, **changes):
    path.write_text(json.dumps(read(path) | changes))


def agreeing(verdicts):
    """Verdicts, with the figures that follow from them."""
    n, standing = len(verdicts), verdicts.count("o") + verdicts.count("c")
    clean = (n - verdicts.count("m")) / n
    return {"verdicts": verdicts, "n": n, "clean_accuracy": clean, "robust_accuracy": standing / n}


def page():
    return Path("leaderboard/README.md").read_text()


def snapshot():
    return {path: path.read_bytes() for path in Path("leaderboard").rglob("*") if path.is_file()}
