"""How many of `standard`'s white-box breaks it finds again on a black box with one-hot scores."""

import argparse
from pathlib import Path

import torch
from tabulate import tabulate

import epsball
from cases import panel_case
from epsball import Threat

CASES = (
    ("mnist_eran_convsmall_standard", Threat("Linf", 0.1)),
    ("mnist_eran_convsmall_standard", Threat("L2", 1.5)),
    ("mnist_eran_convsmall_standard", Threat("L1", 8)),
    ("mnist_eran_convsmall_standard", Threat("L0", 8)),
    ("mnist_salman_mlp_convex_03", Threat("Linf", 0.3)),
    ("mnist_cnn_a_adv", Threat("Linf", 0.3)),
    ("mnist_cnn_a_adv", Threat("L2", 1.5)),
    ("cifar10_resnet2b", Threat("Linf", "2/255")),
)


def sealed(model):
    """A function on arrays, inside which the suite can see nothing."""

    def predict(images):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            logits = model(torch.from_numpy(images))
            return (logits == logits.amax(1, keepdim=True)).float().numpy()

    return predict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panel", type=Path, required=True)
    parser.add_argument("-n", type=int, default=50)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for name, threat in CASES:
        case = panel_case(arguments.panel, name, arguments.n, threat)
        model, (x, y) = case.model(), case.data()
        settings = {"norm": threat.norm, "eps": threat.eps, "device": "cpu"}
        broken = epsball.evaluate(model, (x, y), **settings).broken
        black = epsball.evaluate(sealed(model), (x[broken], y[broken]), **settings)
        rows.append([f"`{name}`", threat, int(broken.sum()), int(black.broken.sum())])
    print(tabulate(rows, ("Model", "Threat", "White-box breaks", "Found again"), "github"))


if __name__ == "__main__":
    main()
