"""Transformations and detectors on the panel's ResNet-20s, and their speed beside ART's.

python benchmarks/defenses.py --panel FOLDER [undefended] [robust] [detectors] [speed]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import epsball
from cases import panel_case
from epsball.defending.transformed import resolve_transformation
from epsball.registry import Registry

THREAT = epsball.Threat("Linf", "8/255")
TRANSFORMATIONS = "jpeg", "quantize", "resize-pad", "total-variation"
STACKS = ("quantize", "jpeg"), ("resize-pad", "jpeg")
DETECTORS = "kde", "lid", "mahalanobis", "detector-network"


def resnet(panel, kind, n):
    return panel_case(panel, f"cifar10_resnet20_{kind}", n, THREAT)


def figures(result):
    return {
        "n": result.n,
        "clean": 100 * result.clean_accuracy,
        "naive": 100 * result.naive_accuracy,
        "adaptive": 100 * result.robust_accuracy,
        "passes": result.cost.passes,
    }


def undefended(panel):
    for names in (*((name,) for name in TRANSFORMATIONS), *STACKS):
        model = resnet(panel, "standard", 100).model()
        result = epsball.evaluate(model, "cifar10", n=100, defenses=names)
        yield {"defense": ", then ".join(names)} | figures(result)


def by_hand(model, step, x, y, passes):
    """PGD with BPDA and EOT in `passes`, written with none of the harness's search.

    The way back is the identity, or the true gradient where the step has one. Returns the accuracy.
    """
    generator, draws = torch.Generator().manual_seed(0), 10 if step.random else 1

    def defended(point):
        if not step.has_stand_in:
            return model(step.apply(point, generator))
        return model(point + (step.apply(point.detach(), generator) - point).detach())

    def chance(point, labels):
        with torch.no_grad():
            return sum(defended(point).argmax(1) == labels for _ in range(draws**2)) / draws**2

    held = chance(x, y)
    rows = held.nonzero()[:, 0]
    x, y, point = x[rows], y[rows], x[rows].clone()
    steps, fooled = passes // (2 * draws * len(rows)), torch.zeros_like(y, dtype=torch.bool)
    for number in range(steps):
        gradient = 0
        for _ in range(draws):
            logits = defended(point.requires_grad_())
            fooled |= (logits.argmax(1) != y) & (not step.random)
            others = logits.scatter(1, y[:, None], -torch.inf).amax(1)
            loss = others - logits.gather(1, y[:, None])[:, 0]
            gradient = gradient + torch.autograd.grad(loss.sum(), point)[0]
        size = THREAT.eps / 4 * (1 - number / steps)
        point = THREAT.project(x, point.detach() + size * gradient.sign())
    return float((chance(point, y) * ~fooled).sum()) / len(held)


def robust(panel):
    for name in TRANSFORMATIONS:
        step = resolve_transformation(name, Registry())[1]
        case = resnet(panel, "pgd", 24 if step.random else 100)
        model = case.model().requires_grad_(False).to(memory_format=torch.channels_last)
        result = epsball.evaluate(model, "cifar10", n=case.n, defenses=step)
        hand = by_hand(model, step, *case.data(), 10 * result.cost.passes)
        yield {"defense": name} | figures(result) | {"by hand, 10x the passes": 100 * hand}


def detectors(panel):
    for name in DETECTORS:
        model = resnet(panel, "standard", 500).model()
        result = epsball.evaluate(model, "cifar10", n=500, detector=name)
        found = result.detection
        yield (
            {"detector": name}
            | figures(result)
            | {
                "false alarms": 100 * found.false_alarm_rate,
                "detected": 100 * found.detection_rate,
                "AUROC": found.auroc,
            }
        )


def seconds(work, repeats):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def speed(panel):
    from art.defences.detector.evasion import BinaryActivationDetector
    from art.defences.preprocessor import FeatureSqueezing, JpegCompression, TotalVarMin
    from art.estimators.classification import PyTorchClassifier

    case, generator = resnet(panel, "standard", 250), torch.Generator()
    model, (x, _) = case.model(), case.data()
    peers = {
        "jpeg": (JpegCompression((0, 1), 75, channels_first=True), 250, 5),
        "quantize": (FeatureSqueezing((0, 1), 3), 250, 20),
        "total-variation": (TotalVarMin(prob=0.5, lamb=0.03, clip_values=(0, 1)), 10, 2),
    }
    pairs = {}
    for name, (peer, n, repeats) in peers.items():
        step, images = resolve_transformation(name, Registry())[1], x[:n]
        given = (images.permute(0, 2, 3, 1) if name == "total-variation" else images).numpy()
        ours = seconds(lambda: step.apply(images, generator), repeats)  # noqa: B023
        pairs[name] = n, ours, seconds(lambda: peer(given), repeats)  # noqa: B023

    # Both classify and detect, with a detector of the same layers on the same hidden one.
    train = x, model(x).argmax(1)
    fitted = epsball.evaluate(
        model, "cifar10", n=1, train_data=train, detector="detector-network:epochs=1"
    ).detector
    hidden = int(fitted.layers[0].removeprefix("net."))
    flat = nn.Sequential(model.normalize, *model.net)
    head = nn.Sequential(
        *(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Conv2d(32, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    loss = nn.CrossEntropyLoss()
    classifier = PyTorchClassifier(flat, loss, x.shape[1:], 10)
    peer = BinaryActivationDetector(
        classifier, PyTorchClassifier(head, loss, (32, 16, 16), 2), hidden + 1
    )
    images = np.ascontiguousarray(x)
    ours = seconds(lambda: [fitted.apply(model, part) for part in x.split(32)], 3)
    theirs = seconds(lambda: (classifier.predict(images, 32), peer.detect(images, 32)), 3)
    pairs["detector-network"] = len(x), ours, theirs
    for name, (n, ours, theirs) in pairs.items():
        times = {"ours, ms": 1000 * ours, "ART, ms": 1000 * theirs, "faster": theirs / ours}
        yield {"method": name, "images": n} | times


def main():
    sections = {f.__name__: f for f in (undefended, robust, detectors, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--panel", type=Path, required=True)
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.sections or sections:
        frame = pd.DataFrame(sections[name](given.panel)).round(3)
        print(f"## {name}\n\n{frame.to_markdown(index=False, intfmt=',')}\n", flush=True)


if __name__ == "__main__":
    main()
