"""What the pictures show: a model's answers to some images, and its loss around one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from epsball import seeds
from epsball.defending.guard import ALARM, Undetected
from epsball.evaluation.referee import fresh_draws
from epsball.evaluation.stored import Reopened
from epsball.goals import Goal
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.threat.ball import Threat

POINTS = 31
"""Along each side of a loss surface."""
BEYOND = 1.5
"""How far a surface reaches, in units of eps."""


@dataclass(frozen=True)
class Seen:
    """An image on the CPU, and what the model makes of it."""

    image: Tensor
    predicted: int
    confidence: float | None
    """Its softmax probability, or a random model's mean one. None where there are only labels."""
    detected: bool = False
    distance: float = 0.0
    """Of a break, from its clean image."""


@dataclass(frozen=True)
class Surface:
    """The loss at `x + a * towards + b * across`, cut to [0, 1]. Rows are `b`, and columns `a`."""

    steps: Tensor
    towards: Tensor
    across: Tensor
    loss: Tensor
    margin: Tensor
    """At most zero where the point would be a break, if it were inside the ball."""
    unit: Threat
    """The norm in which both directions have length 1, and the length to mark."""
    reached: float | None
    """Where along `towards` the break lies. With none, `towards` follows the gradient."""


def see(run: Reopened, images: Tensor) -> list[Seen]:
    subject = run.subject
    logits = subject.reading.logits(torch.stack(fresh_draws(subject, images))).double()
    alarms = torch.zeros_like(logits[0, :, 0])
    if run.result.detection:
        logits, alarms = logits[..., :ALARM], (logits[..., ALARM] > 0).double().mean(0)
    confidence, predicted = logits.softmax(2).mean(0).max(1)
    rows = zip(images.cpu(), predicted.tolist(), confidence.tolist(), alarms.tolist(), strict=True)
    return [
        Seen(image, label, None if subject.reading.labels else chance, alarm > 0.5)
        for image, label, chance, alarm in rows
    ]


def surface(run: Reopened, x: Tensor, broken: Tensor, goal: Goal) -> Surface:
    """Around one example. `broken` is its break, or else its clean image again."""
    subject, unit, towards = run.subject, run.result.threat, broken - x
    if not towards.any():
        model, row = Target(subject, Engines(subject, x)), x.new_zeros(1, dtype=torch.long)
        gradient = model.slope(x, lambda logits, _: goal.loss(logits), row).gradient
        towards = unit.norm.steepest(gradient) if unit.norm.order else gradient
    if not unit.norm.order:  # A count of changes does not grow along a line.
        unit = Threat("L2", float(f"{float((broken - x).norm()) or 1:.2g}"))
    generator = seeds.portable(run.setting.seed, "surface")
    across = torch.randn(x.shape, generator=generator, device="cpu").to(x)
    across = unit.norm.steepest(across) if unit.norm.order > 1 else across
    towards, across = (d / unit.norm.measure(d).clamp_min(1e-30) for d in (towards, across))
    steps = torch.linspace(-BEYOND, BEYOND, POINTS, dtype=x.dtype, device=x.device) * unit.eps
    line, each = (
        x + steps.view(-1, *[1] * (x.ndim - 1)) * towards,
        goal[torch.zeros_like(steps).long()],
    )
    rows = [subject.reading.logits(subject.scores((line + b * across).clamp(0, 1))) for b in steps]
    margin = each.class_margin if isinstance(each, Undetected) else each.margin
    loss, margins = (torch.stack(list(map(f, rows))).cpu() for f in (each.loss, margin))
    reached = float(unit.norm.measure(broken - x)) or None
    return Surface(steps.cpu(), towards[0].cpu(), across[0].cpu(), loss, margins, unit, reached)
