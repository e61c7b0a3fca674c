"""Compares `crown` with auto_LiRPA's CROWN, and early stopping with Cohen's 100,000 draws.

pip install --no-deps auto_LiRPA appdirs
python benchmarks/certifiers.py crown PANEL
python benchmarks/certifiers.py smoothing RUN --sigma 0.5
"""

import copy
import sys
import time
import warnings
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
import typer
from scipy.special import ndtr
from tabulate import tabulate

import epsball
from cases import Case, panel_case
from epsball import Threat
from epsball_plugins.certifiers.ball import Ball
from epsball_plugins.certifiers.binomial import at_least, at_most
from epsball_plugins.certifiers.crown import tightened
from epsball_plugins.certifiers.graph.trace import trace
from epsball_plugins.certifiers.intervals import batch_size
from epsball_plugins.certifiers.smoothing import Smoothing

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

CROWN_CASES = [
    ("mnist_wong2018_convex_01", 300, Threat("Linf", 0.1)),
    ("mnist_cnn_a_adv", 60, Threat("Linf", 0.1)),
    ("mnist_salman_mlp_convex_03", 3000, Threat("Linf", 0.3)),
    ("cifar10_wong2018_convex_l2", 40, Threat("L2", "36/255")),
    ("cifar10_resnet2b", 12, Threat("Linf", "2/255")),
]
PEER_BATCHES = (1, 4, 16, 64, 256, 1024)
COMPARED = 0.2
"""The share of the images whose bounds are compared in float64."""


@cache
def import_peer():
    """auto_LiRPA 0.3 uses a few names that torch and numpy have since moved."""
    utils, helper, moved = (
        import_module(f"torch.onnx.{name}")
        for name in ("utils", "symbolic_helper", "_internal.torchscript_exporter.utils")
    )
    sys.modules["numpy.lib.arraysetops"], np.int = np, int
    utils._optimize_graph = moved._optimize_graph
    helper._set_opset_version = partial(setattr, moved.GLOBALS, "export_onnx_opset_version")
    torch._C.Node.__getitem__ = lambda node, key: getattr(node, node.kindOf(key))(key)
    import auto_LiRPA

    del auto_LiRPA.BoundedModule._named_members
    return auto_LiRPA


class Peer:
    """It cannot divide by a constant in its fast mode, so it gets the normalised ball."""

    def __init__(self, model, x, threat):
        self.library, self.threat = import_peer(), threat
        self.normalize = getattr(model, "normalize", torch.nn.Identity())
        self.eps = threat.eps / float(getattr(self.normalize, "std", torch.ones(1)).min())
        self.bounded = self.library.BoundedModule(model.net, x[:1])

    def margins(self, x, y, batch):
        eye, found = torch.eye(10), []
        for images, labels in zip(x.split(batch), y.split(batch), strict=True):
            low, high = map(self.normalize, Ball(images, self.threat).box)
            box = {"x_L": low, "x_U": high} if self.threat.norm == "Linf" else {}
            ball = self.library.PerturbationLpNorm(self.eps, self.threat.norm.order, **box)
            inputs = (self.library.BoundedTensor(self.normalize(images), ball),)
            settings = {"C": eye[labels, None] - eye[rivals(labels)], "bound_upper": False}
            found.append(self.bounded.compute_bounds(inputs, method="CROWN", **settings)[0])
        return torch.cat(found)

    def best_batch(self, x, y):
        costs = {}
        for batch in (size for size in PEER_BATCHES if size <= len(x)):
            n = max(4, batch)
            costs[batch] = min(timed(self.margins, x[:n], y[:n], batch)[1] / n for _ in range(2))
            if batch > 4 and costs[batch] > 1.1 * min(costs.values()):
                break
        return min(costs, key=costs.get)


def rivals(y):
    return (y[:, None] + torch.arange(1, 10)) % 10


def our_margins(model, x, y, threat):
    graph = trace(model, x[:3], model)
    size = batch_size(graph, x.device)
    batches = zip(x.double().split(size), y.split(size), strict=True)
    found = [tightened(graph, Ball(part, threat), labels, 1e30).margins for part, labels in batches]
    return torch.cat(found).gather(1, rivals(y))


def timed(work, *arguments, **settings):
    started = time.perf_counter()
    return work(*arguments, **settings), time.perf_counter() - started


def compare_crown(case: Case) -> dict[str, object]:
    model, (x, y), threat = case.model().requires_grad_(False), case.data(), case.threat
    peer = Peer(model, x, threat)
    batch = peer.best_batch(x, y)
    theirs, peer_seconds = timed(peer.margins, x, y, batch)
    our_margins(model, x[:1], y[:1], threat)
    ours, seconds = timed(our_margins, model, x, y, threat)
    settings = {"certifier": "crown", "norm": threat.norm, "eps": threat.eps, "device": "cpu"}
    bound, verdict_seconds = timed(epsball.certify, model, (x, y), **settings)
    # A float64 model needs next to no allowance for rounding, and the peer makes none.
    n = round(COMPARED * case.n)
    gain = our_margins(copy.deepcopy(model).double(), x[:n].double(), y[:n], threat) - theirs[:n]
    return {
        "model": case.name,
        "threat": str(threat),
        "n": case.n,
        "peer certifies": int((theirs > 0).all(1).sum()),
        "ours": int(bound.certified.sum()),
        "least gain": float(gain.min()),
        "mean gain": float(gain.mean()),
        "median allowance": float((gain + theirs[:n] - ours[:n]).median()),
        "peer batch": batch,
        "peer ms": 1000 * peer_seconds / case.n,
        "faster, all margins": peer_seconds / seconds,
        "faster, certify": peer_seconds / verdict_seconds,
    }


@app.command()
def crown(panel: Path, only: str = "") -> None:
    """PANEL is a folder whose panel.py builds the published checkpoints."""
    warnings.simplefilter("ignore")
    with torch.no_grad():
        rows = [compare_crown(panel_case(panel, *case)) for case in CROWN_CASES if only in case[0]]
    print(tabulate(rows, "keys", "github", floatfmt=".3g"))


def cohen(certifier: Smoothing, model, x, y, skip: bool) -> tuple[int, int]:
    """How many examples Cohen's procedure certifies at radius sigma, and how many it ran on.

    With `skip`, an example is settled without it when a pilot puts its outcome beyond doubt.
    """

    def hits(rows, draws):
        return certifier.count(model, x[rows], draws).gather(1, y[rows, None])[:, 0].numpy()

    needed, rows, certified = ndtr(1), np.arange(len(x)), 0
    for draws in (300, 3000, 10_000) if skip else ():
        seen = hits(rows, draws)
        # Outside these two chances, 100,000 draws go the other way less than once in 10^6.
        above = at_least(seen, draws, 1e-6) > needed + 0.0092
        below = at_most(seen, draws, 1e-6) < needed - 0.002
        certified, rows = certified + int(above.sum()), rows[~above & ~below]
    chosen = certifier.count(model, x[rows], 100).argmax(1) == y[rows]
    passed = at_least(hits(rows, certifier.draws), certifier.draws, certifier.alpha) > needed
    return certified + int((passed & chosen.numpy()).sum()), len(rows)


@app.command()
def smoothing(run: Path, sigma: float = 0.5, n: int = 1000, skip: bool = True) -> None:
    """RUN is the folder of a `gaussian-noise` training run on MNIST."""
    case, certifier = Case("mnist", str(run), n, Threat("L2", sigma)), Smoothing(sigma)
    model, (x, y) = case.model(), case.data()
    bound = epsball.certify(model, (x, y), certifier=certifier, eps=sigma, device="cpu")
    draws = bound.cost.forward / n
    print(
        f"Early stopping: {bound.certified_accuracy:.1%} certified, {draws:,.0f} draws an example "
        f"with the prediction ({certifier.draws / draws:.1f}x fewer), {bound.cost.seconds:.0f} s"
    )
    torch.manual_seed(0)
    certified, ran = cohen(certifier, model, x, y, skip)
    print(f"Cohen's procedure: {certified / n:.1%} certified; {ran} examples got all its draws")


if __name__ == "__main__":
    app()
