"""Runs epsball or pyautoattack on a case, and counts the passes of both in the same way."""

import logging
import time
from dataclasses import dataclass

import torch
from pyautoattack import AutoAttack
from torch import Tensor, nn

import epsball
from cases import Case

PEER = "pyautoattack"
PEER_APGD = "APGD-CE and APGD-T"


@dataclass
class Measurement:
    survivors: float
    passes: int
    seconds: float
    curve: list[tuple[int, int]]
    """Pairs of passes so far, and examples still unbroken."""
    flags: list[str]


def run_epsball(case: Case, suite: str, seed: int, device: str) -> tuple[Measurement, Tensor]:
    model, data = case.model().to(device), case.data()
    norm, eps = case.threat.norm, case.threat.eps
    started = time.perf_counter()
    result = epsball.evaluate(
        model, data, norm=norm, eps=eps, suite=suite, seed=seed, device=device
    )
    seconds = time.perf_counter() - started
    correct, before = round(result.clean_accuracy * case.n), result.stages[0].forward
    curve = [(before + passes, correct - breaks) for passes, breaks in result.record.convergence]
    survivors = round(result.robust_accuracy * case.n, 2)
    flags = [flag.partition(":")[0] for flag in result.flags]
    return Measurement(survivors, result.cost.passes, seconds, curve, flags), result.adversarial


class Counted(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.passes = model, 0

    def forward(self, x: Tensor) -> Tensor:
        self.count(x)
        logits = self.model(x)
        if logits.requires_grad:
            logits.register_hook(self.count)
        return logits

    def count(self, batch: Tensor) -> None:
        self.passes += len(batch)


class _Stages(logging.Handler):
    """Notes the totals each time that pyautoattack logs the end of a stage."""

    def __init__(self, model: Counted, n: int) -> None:
        super().__init__()
        self.model, self.n, self.started = model, n, time.perf_counter()
        self.totals: list[tuple[int, int, float]] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith(("initial accuracy", "robust accuracy after")):
            left = round(float(message.split(": ")[1].split("%")[0]) / 100 * self.n)
            self.totals.append((self.model.passes, left, time.perf_counter() - self.started))


def run_peer(case: Case, version: str, device: str) -> tuple[dict[str, Measurement], Tensor]:
    """pyautoattack as a whole, and as it stood after its first two stages."""
    model, (x, y) = Counted(case.model()).eval().to(device), case.data()
    stages, logger = _Stages(model, case.n), logging.getLogger("auto-attack")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(stages)
    norm, eps = str(case.threat.norm), case.threat.eps
    attack = AutoAttack(model, norm=norm, eps=eps, seed=0, version=version, device=device)
    adversarial, _ = attack.run_standard_evaluation(x, y, batch_size=250)
    seconds, passes = time.perf_counter() - stages.started, model.passes
    logger.removeHandler(stages)
    with torch.no_grad():
        survivors = int((model(adversarial.to(device)).argmax(1).cpu() == y).sum())
    curve = [(spent, left) for spent, left, _ in stages.totals]
    spent, left, taken = stages.totals[:3][-1]
    return {
        PEER: Measurement(survivors, passes, seconds, curve, []),
        PEER_APGD: Measurement(left, spent, taken, curve[:3], []),
    }, adversarial


@torch.no_grad()
def mean_chance(case: Case, inputs: Tensor, device: str, draws: int = 100) -> float:
    """A random model's expected survivors on `inputs`. Every call sees the same fresh draws."""
    model, labels = case.model().to(device), case.data()[1].to(device)
    torch.manual_seed(987_654_321)
    hits = sum(int((model(inputs.to(device)).argmax(1) == labels).sum()) for _ in range(draws))
    return hits / draws
