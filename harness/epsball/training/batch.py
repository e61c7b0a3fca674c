"""What a training defense sees of one update."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from epsball.ascent import Loss, Slope, StepRule, ascend
from epsball.goals import Untargeted
from epsball.target.borrow import frozen
from epsball.target.convolution import PhasedConv2d, phase_convolutions
from epsball.threat.ball import Threat
from epsball.training.augment import augment
from epsball.training.passes import Passes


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


@contextmanager
def under_attack(model: nn.Module) -> Iterator[None]:
    """Frozen, and with the faster input gradient where its first layer has one."""
    with frozen(model):
        phase_convolutions(model)
        try:
            yield
        finally:
            for module in model.modules():
                if isinstance(module, PhasedConv2d):
                    module.__class__ = nn.Conv2d  # type: ignore[assignment]
                    del module.phases


@dataclass(kw_only=True)
class Batch:
    """The examples of one update, with the model that learns from them."""

    model: nn.Module
    x: Tensor
    """The images, augmented as the recipe says."""
    y: Tensor
    original: Tensor
    """The images before augmentation."""
    rows: Tensor
    """Their places in the training set that `prepare` was given."""
    threat: Threat
    """The training threat, with eps where the ramp has brought it."""
    generator: torch.Generator
    stage_loss: Callable[["Batch"], Tensor]
    """The stage's loss, at the stage's precision."""
    ramp: float = 1
    """The share of the full training eps that `threat` has. Scale step sizes by it."""
    epoch: float = 0
    """How many epochs of this stage are done, this one's finished part included."""
    kept: nn.ModuleDict = field(default_factory=nn.ModuleDict)
    """What each defense's `prepare` returned, under the name of its class."""
    augmentation: Mapping[str, Any] = field(default_factory=dict)
    passes: Passes = field(default_factory=Passes)
    """Calls of `model` are counted here already. Add any other walk through its layers."""

    _mean: Callable[[Tensor], Tensor] = lambda values: values
    """Over the workers."""

    def __post_init__(self) -> None:
        self._found: list[tuple[Tensor, Tensor]] = []
        self._to_repeat: deque[tuple[Tensor, Tensor]] = deque()

    def view(self) -> Tensor:
        """Another draw of the augmented images."""
        with torch.autocast(self.x.device.type, enabled=False):
            return augment(self.original, self.generator, **self.augmentation)

    def predict(self, x: Tensor) -> Tensor:
        """The logits in eval mode, with no gradient."""
        with frozen(self.model), torch.no_grad():
            logits: Tensor = self.model(x).float()
        return logits

    def attack(
        self,
        rule: StepRule,
        steps: int,
        *,
        x: Tensor | None = None,
        start: Tensor | None = None,
        loss: Loss | None = None,
        model: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Allowed inputs near `x` with a high loss, found in eval mode.

        By default `x` is the batch's, the start is uniform in the ball, the loss ranks points as
        cross-entropy does, and it is taken on the logits. `model` gives it something else, such
        as an embedding.
        """
        x = self.x if x is None else x
        if not self.threat.eps:
            return x
        if self._to_repeat:
            found, state = self._to_repeat.popleft()
            self.generator.set_state(state)
            return found
        region, goal = self.threat.around(x), Untargeted(self.y)
        start = region.sample(self.generator) if start is None else region.project_(start.clone())
        objective = InputGradient(model or self.model, loss or (lambda z, rows: goal.loss(z)))
        with under_attack(self.model):
            found = ascend(objective, region, start, rule, steps)[0]
        self._found.append((found, self.generator.get_state()))
        return found

    def look_ahead(self, parameters: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradient of the stage's loss, before the update takes it.

        It moves no buffer. The update then sees the same draws and adversarial examples, without
        searching again, even if the weights have changed in between.
        """
        state, self._found = self.generator.get_state(), []
        buffers = [(b, b.clone()) for part in (self.model, self.kept) for b in part.buffers()]
        gradients = torch.autograd.grad(self.stage_loss(self), parameters, materialize_grads=True)
        for buffer, saved in buffers:
            buffer.copy_(saved)
        self.generator.set_state(state)
        self._to_repeat = deque(self._found)
        return [self._mean(gradient) for gradient in gradients]
