"""Builds the data sets of Ilyas et al. (2019) from a teacher."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from epsball.ascent import Slope, StepRule, ascend
from epsball.errors import EpsballError
from epsball.goals import Targeted
from epsball.studies.theories.lab import Lab, Pace, strides
from epsball.target.counted import Target
from epsball.target.engines import Engines
from epsball.threat.ball import Region, Threat
from epsball.threat.norms import L2
from epsball.training.defense import head

FIRST_STEP, MOMENTUM = 0.06, 0.7
"""In matching features: the root mean square change of a pixel, and the direction's decay."""


class Teacher:
    """The user's model, as the source of the features that a set keeps."""

    def __init__(self, lab: Lab, sample: Tensor, mixed_precision: bool) -> None:
        engines = Engines(lab.subject, sample.to(lab.device))
        self.lab, self.mixed_precision = lab, mixed_precision
        self.model, self.module = Target(lab.subject, engines).tuned(), engines.tuned(False).module

    def agreement(self, x: Tensor, labels: Tensor) -> float:
        """The share of the images that it gives these labels."""
        return float((self._each(lambda x: self.model(x).argmax(1), x) == labels).double().mean())

    def attacked(
        self, x: Tensor, targets: Tensor, threat: Threat, steps: int, pace: Pace
    ) -> Tensor:
        """Each image, moved within the threat as far towards its target as the steps take it."""
        model = self.model.through(self._logits)

        def attack(x: Tensor, targets: Tensor) -> Tensor:
            goal = Targeted(targets, targets)
            objective = model.objective(lambda logits, rows: goal[rows].loss(logits))
            return ascend(objective, threat.around(x), x, strides(threat, steps), steps)[0]

        return self._each(attack, x, targets, pace=pace)

    def matched(self, x: Tensor, starts: Tensor, steps: int, pace: Pace) -> Tensor:
        """Each start, moved anywhere in the box to give the penultimate features of its `x`."""
        model, diagonal = self.model.through(self._features), math.sqrt(x[0].numel())

        def match(x: Tensor, starts: Tensor) -> Tensor:
            wanted = model(x)
            objective = model.objective(lambda found, rows: -(found - wanted[rows]).square().sum(1))
            box, rule = Threat(L2, diagonal).around(starts), _Settling(FIRST_STEP * diagonal, steps)
            return ascend(objective, box, starts, rule, steps)[0]

        return self._each(match, x, starts, pace=pace)

    def flags(self) -> list[str]:
        """What casts doubt on its gradients."""
        self.model.settle()
        return list(self.lab.subject.findings.flags.values())

    def last_layer(self) -> nn.Module:
        try:
            return head(self.module)
        except EpsballError:
            raise EpsballError(
                "The robust set matches what enters the model's last nn.Linear, and it has none."
            ) from None

    def _logits(self, compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, self.mixed_precision):
            return compute(x)

    def _features(self, compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with self.last_layer().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self._logits(compute, x)
        if not seen:
            raise EpsballError("The model never calls its last nn.Linear, so it shows no features.")
        return seen[-1].flatten(1).float()

    def _each(self, work: Callable[..., Tensor], *rows: Tensor, pace: Pace | None = None) -> Tensor:
        """`work` on the device, a batch at a time, so that its tensors stay in the cache."""
        total, size, done = len(rows[0]), self.model.batch_size, None
        for start in range(0, total, size):
            part = work(*(tensor[start : start + size].to(self.lab.device) for tensor in rows))
            done = (
                rows[0].new_empty(total, *part.shape[1:], dtype=part.dtype)
                if done is None
                else done
            )
            done[start : start + size] = part
            if pace:
                pace(start / total)
        assert done is not None
        return done


class _Settling(StepRule):
    """L2 steps with momentum, whose length falls in a line from `first` towards zero."""

    def __init__(self, first: float, steps: int) -> None:
        self.first, self.steps = first, steps
        self.heading: Tensor | float = 0.0

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        self.heading = L2.steepest(slope.gradient) + MOMENTUM * self.heading
        size = self.first * (1 - number / self.steps)
        return torch.add(point, L2.steepest(self.heading), alpha=size).clamp_(0, 1)
