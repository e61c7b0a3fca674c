"""What a training defense sees of one update."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from epsball.ascent import Loss, Slope, StepRule, ascend
from epsball.goals import Untargeted
from epsball.target.borrow import frozen
from epsball.threat.ball import Threat


@dataclass(frozen=True)
class InputGradient:
    """A loss on a model, differentiated with respect to the input alone."""

    model: Callable[[Tensor], Tensor]
    loss: Loss

    def slope(self, point: Tensor, rows: Tensor, /) -> Slope:
        point = point.detach().requires_grad_()
        logits = self.model(point).float()
        losses = self.loss(logits, rows)
        (gradient,) = torch.autograd.grad(losses.sum(), point)
        return Slope(losses.detach(), logits.detach(), gradient.nan_to_num(0, 0, 0))


@dataclass
class Batch:
    """The examples of one update, with the model that learns from them."""

    model: nn.Module
    x: Tensor
    """The images, augmented as the recipe says."""
    y: Tensor
    original: Tensor
    """The images before augmentation."""
    threat: Threat
    """The training threat, with eps where the ramp has brought it."""
    ramp: float
    """The share of the full training eps that `threat` has. Scale step sizes by it."""
    epoch: float
    """How many epochs of this stage are done, this one's finished part included."""
    generator: torch.Generator
    kept: nn.ModuleDict
    """What each defense's `prepare` returned, under the name of its class."""

    def attack(
        self,
        rule: StepRule,
        steps: int,
        *,
        start: Tensor | None = None,
        loss: Loss | None = None,
        model: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Allowed inputs near `x` with a high loss, found in eval mode.

        By default the start is uniform in the ball, the loss ranks points as cross-entropy does,
        and it is taken on the logits. `model` gives it something else, such as an embedding.
        """
        region, goal = self.threat.around(self.x), Untargeted(self.y)
        start = region.sample(self.generator) if start is None else region.project_(start.clone())
        objective = InputGradient(model or self.model, loss or (lambda z, rows: goal.loss(z)))
        with frozen(self.model):
            return ascend(objective, region, start, rule, steps)[0]
