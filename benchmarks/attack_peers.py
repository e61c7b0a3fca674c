"""Each attack that a peer also has, with the same budget for all. Peers stand fastest first."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import ModuleType

import foolbox
import numpy as np
import torch
import torchattacks
from art.attacks import evasion
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

sys.modules.setdefault("visdom", ModuleType("visdom"))  # adv-lib imports it, only to plot.
adv_lib = import_module("adv_lib.attacks")

Run = Callable[[Tensor, Tensor], Tensor]
Peer = tuple[str, Callable[[nn.Module, Tensor], Run]]
"""A library's name, and what sets its attack up for a model and a batch."""

BUDGETS = {
    "mnist": {"Linf": 0.3, "L2": 2.0, "L1": 10.0},
    "cifar10": {"Linf": 8 / 255, "L2": 0.5, "L1": 4.0},
}
UNBOUNDED = {"Linf": 1.0, "L2": 100.0, "L1": 60.0, "L0": 4000.0}
ORDERS = {"Linf": np.inf, "L2": 2, "L1": 1, "L0": 0}


@dataclass(frozen=True)
class Match:
    attack: str
    norm: str
    eps: float
    peers: tuple[Peer, ...]

    @property
    def minimal(self) -> bool:
        return self.eps == UNBOUNDED[self.norm]


def ta(name: str, **options: object) -> Peer:
    return "torchattacks", lambda model, x: getattr(torchattacks, name)(model, **options)


def al(name: str, *arguments: object, **options: object) -> Peer:
    attack = getattr(adv_lib, name)
    return "adv-lib", lambda model, x: lambda x, y: attack(model, x, y, *arguments, **options)


def fb(name: str, eps: float | None = None, **options: object) -> Peer:
    def build(model: nn.Module, x: Tensor) -> Run:
        attack, wrapped = (
            getattr(foolbox.attacks, name)(**options),
            foolbox.PyTorchModel(model, (0, 1)),
        )
        # `run` is the search alone, without the check that calling the attack adds.
        return partial(attack.run, wrapped, **({} if eps is None else {"epsilon": eps}))

    return "foolbox", build


class _ForART(nn.Module):
    """Under numpy 2 it sends float64, and some of its attacks want probabilities."""

    def __init__(self, model: nn.Module, probabilities: bool) -> None:
        super().__init__()
        self.model, self.probabilities = model, probabilities

    def forward(self, x: Tensor) -> Tensor:
        logits = self.model(x.float())
        return logits.softmax(1) if self.probabilities else logits


def art(name: str, probabilities: bool = False, **options: object) -> Peer:
    def build(model: nn.Module, x: Tensor) -> Run:
        model = _ForART(model, probabilities).eval()
        loss, shape = nn.CrossEntropyLoss(), tuple(x.shape[1:])
        classifier = PyTorchClassifier(
            model, loss, shape, 10, clip_values=(0, 1), device_type="cpu"
        )
        quiet = {} if name == "FastGradientMethod" else {"verbose": False}
        attack = getattr(evasion, name)(classifier, **({"batch_size": len(x)} | quiet | options))
        return lambda x, y: torch.from_numpy(
            attack.generate(x.numpy().copy(), np.eye(10)[y.numpy()])
        )

    return "ART", build


def matches(dataset: str) -> list[Match]:
    return [*_fixed(**BUDGETS[dataset]), *_minimal(), *_black_boxes(BUDGETS[dataset]["Linf"])]


def _fixed(Linf: float, L2: float, L1: float) -> list[Match]:
    def linf(attack: str, *peers: Peer) -> Match:
        return Match(attack, "Linf", Linf, peers)

    e, n = Linf, 20
    size = 2.5 * e / n
    return [
        linf("fgsm", ta("FGSM", eps=e), fb("FGSM", e), art("FastGradientMethod", eps=e)),
        linf(
            "bim",
            ta("BIM", eps=e, alpha=e / 8, steps=10),
            fb("LinfBasicIterativeAttack", e, abs_stepsize=e / 8, steps=10),
            art("BasicIterativeMethod", eps=e, eps_step=e / 8, max_iter=10),
        ),
        linf(
            "mi-fgsm",
            ta("MIFGSM", eps=e, alpha=e / 10, steps=10),
            fb("LinfMomentumIterativeFastGradientMethod", e, abs_stepsize=e / 10, steps=10),
            art("MomentumIterativeMethod", eps=e, eps_step=e / 10, max_iter=10),
        ),
        linf(
            f"pgd:steps={n}",
            ta("PGD", eps=e, alpha=size, steps=n),
            al("pgd_linf", e, steps=n, absolute_step_size=size),
            fb("LinfPGD", e, abs_stepsize=size, steps=n),
            art("ProjectedGradientDescent", eps=e, eps_step=size, max_iter=n, num_random_init=1),
        ),
        Match(
            f"pgd:steps={n}",
            "L2",
            L2,
            (
                ta("PGDL2", eps=L2, alpha=5 * L2 / n, steps=n),
                fb("L2PGD", L2, abs_stepsize=5 * L2 / n, steps=n),
            ),
        ),
        Match(
            f"pgd:steps={n}",
            "L1",
            L1,
            (
                fb("SparseL1DescentAttack", L1, steps=n, rel_stepsize=0.5),
                fb("L1PGD", L1, steps=n, rel_stepsize=0.5),
            ),
        ),
        *(
            linf(
                f"apgd-{loss}:steps={n}",
                al("apgd", e, np.inf, n_iter=n, loss_function=loss),
                ta("APGD", eps=e, steps=n, loss=loss),
                art(
                    "AutoProjectedGradientDescent",
                    eps=e,
                    eps_step=2 * e,
                    max_iter=n,
                    nb_random_init=1,
                    loss_type=name,
                ),
            )
            for loss, name in (("ce", "cross_entropy"), ("dlr", "difference_logits_ratio"))
        ),
        Match(
            f"apgd-ce:steps={n}",
            "L1",
            L1,
            (al("apgd", L1, 1, n_iter=n, loss_function="ce", use_large_reps=True),),
        ),
        linf(
            "apgd-t:steps=10,targets=3",
            al("apgd_targeted", e, np.inf, n_iter=10, num_targets=3),
            ta("APGDT", eps=e, steps=10, n_classes=4),
        ),
    ]


def _minimal() -> list[Match]:
    def match(attack: str, norm: str, *peers: Peer) -> Match:
        return Match(attack, norm, UNBOUNDED[norm], peers)

    # A peer that aborts early spends a fraction of its budget, and ends far weaker.
    rounds = {"binary_search_steps": 3, "initial_const": 1.0}
    search = rounds | {"abort_early": False}
    ours = "steps=60,step_size=0.03,rounds=3,c=1"
    return [
        match("fab:steps=4", "L2", al("fab", 2, n_iter=4), ta("FAB", norm="L2", eps=100, steps=4)),
        match(
            "fab-t:steps=20,targets=1",
            "Linf",
            al("fab", np.inf, n_iter=20, restarts=1, targeted_restarts=True),
            ta("FAB", eps=1, steps=20, multi_targeted=True, n_classes=2),
        ),
        match(
            "cw:steps=100,step_size=0.1,rounds=3,c=1",
            "L2",
            al("carlini_wagner_l2", max_iterations=100, learning_rate=0.1, **search),
            fb("L2CarliniWagnerAttack", steps=100, stepsize=0.1, **search),
            art("CarliniL2Method", max_iter=100, learning_rate=0.1, **rounds),
        ),
        match(
            f"ead:{ours}",
            "L1",
            ta("EADL1", max_iterations=60, lr=0.03, beta=0.01, **search),
            fb("EADAttack", steps=60, initial_stepsize=0.03, decision_rule="L1", **search),
            art(
                "ElasticNet",
                max_iter=60,
                learning_rate=0.03,
                beta=0.01,
                decision_rule="L1",
                **rounds,
            ),
        ),
        # Our start at the boundary costs as much as five steps.
        match("ddn:steps=45", "L2", al("ddn", steps=50, levels=None), fb("DDNAttack", steps=50)),
        *(
            match(
                f"fmn:steps={50 if norm == 'L0' else 45}",
                norm,
                al("fmn", ORDERS[norm], steps=50),
                fb(f"{norm.replace('inf', 'Inf')}FMNAttack", steps=50),
            )
            for norm in ORDERS
        ),
        match("sigma-zero:steps=50", "L0", al("sigma_zero", num_steps=50)),
    ]


def _black_boxes(e: float) -> list[Match]:
    # ART's ZOO fails on a larger batch of images, and its SimBA takes one image at a time.
    zoo = {"use_resize": False, "use_importance": False, "variable_h": 0.005, "batch_size": 1}
    return [
        Match(
            "square:queries=200",
            "Linf",
            e,
            (ta("Square", eps=e, n_queries=200), art("SquareAttack", eps=e, max_iter=200)),
        ),
        Match(
            "simba:queries=60,basis=pixel,step_size=1",
            "L2",
            6.0,
            (art("SimBA", True, attack="px", max_iter=30, epsilon=1.0, batch_size=1),),
        ),
        Match(
            "zoo:steps=5,rounds=1,c=100,coordinates=64,step_size=1",
            "L2",
            UNBOUNDED["L2"],
            (
                art(
                    "ZooAttack",
                    True,
                    max_iter=5,
                    initial_const=100.0,
                    nb_parallel=64,
                    learning_rate=1.0,
                    abort_early=False,
                    **zoo,
                ),
            ),
        ),
        Match(
            "hopskipjump:queries=330",
            "L2",
            UNBOUNDED["L2"],
            (
                fb("HopSkipJumpAttack", steps=2),
                art("HopSkipJump", max_iter=2, batch_size=250),
            ),
        ),
    ]
