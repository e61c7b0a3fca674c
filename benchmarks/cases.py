"""The models, images and threats that the suites are compared on."""

import json
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from epsball import Threat
from epsball.loading.examples import load_examples
from epsball.loading.models import load_model
from epsball.registry import Registry

WEIGHTS = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Case:
    name: str
    spec: str
    n: int
    threat: Threat
    weights: Path | None = None
    recorded: int | None = None
    """The survivors on record: AutoAttack's, or the exact number."""

    def model(self) -> nn.Module:
        return load_model(self.spec, Registry(), weights=self.weights).module.eval()

    def data(self) -> tuple[Tensor, Tensor]:
        return load_examples(self.name.partition("_")[0], self.n, Registry()).take(0, self.n)


def panel_case(panel: Path, name: str, n: int, threat: Threat, recorded: int | None = None) -> Case:
    return Case(name, f"{panel / 'panel.py'}:{name}", n, threat, recorded=recorded)


def linf(panel: Path) -> list[Case]:
    reference = json.loads((panel / "autoattack.json").read_text())
    return [
        panel_case(panel, name, run["n"], Threat("Linf", run["eps"]), len(run["survivors"]))
        for name, run in reference.items()
    ]


def l2(panel: Path) -> list[Case]:
    sizes = {"cifar10_cnn_a_adv4": 400, "cifar10_resnet2b": 400, "cifar10_resnet20_pgd": 100}
    return [panel_case(panel, name, n, Threat("L2", 0.5)) for name, n in sizes.items()]


def held_out(panel: Path) -> list[Case]:
    """Models of our own, from `recipes/`, that no constant of a suite was chosen on."""
    specs = {
        "mnist_silu": "small-cnn:activation=silu",
        "mnist_maxpool": "small-cnn:pooling=max,width=10",
    }
    return [
        Case(name, spec, 500, Threat("Linf", 0.3), WEIGHTS / f"{name}.safetensors")
        for name, spec in specs.items()
    ]


def exact(panel: Path) -> list[Case]:
    """The recorded figures are the MILP results of Salman et al. (2019)."""
    return [
        panel_case(panel, "mnist_salman_mlp_convex_03", 10_000, Threat("Linf", 0.3), 4015),
        panel_case(panel, "mnist_salman_mlp_convex_01", 10_000, Threat("Linf", 0.1), 8555),
    ]


def random(panel: Path) -> list[Case]:
    return [panel_case(panel, "cifar10_resnet20_rse_noise", 100, Threat("Linf", "8/255"))]
