"""A model behind its transformations: the true ones forward, their stand-ins on the way back."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from epsball.defending.bases import Transformation
from epsball.errors import EpsballError, PluginError, brief
from epsball.loading.methods import resolve
from epsball.methods import TrainingDefense
from epsball.options import split
from epsball.registry import Registry

Transformations = list[tuple[str, Transformation]]
Images = Callable[[Tensor], Tensor]
PIXEL_ROUNDING = 1e-4


@dataclass(frozen=True)
class FunctionTransformation(Transformation):
    """A plain function or module from images to images, which declares nothing."""

    function: Images = field(repr=False)

    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return self.function(x)


def resolve_transformation(
    spec: object, registry: Registry, options: dict[str, Any] | None = None
) -> tuple[str, Transformation]:
    named = split(spec)[0] if isinstance(spec, str) else ""
    if registry.matches("detectors", named) and not registry.matches("defenses", named):
        raise EpsballError(f"'{named}' is a detector: give it as --detector.")
    name, found = resolve("defenses", spec, registry, options)
    if isinstance(found, Transformation):
        return name, found
    if isinstance(found, TrainingDefense):
        raise EpsballError(f"'{name}' is a way to train a model: name it in a recipe.")
    if callable(found) and not inspect.isclass(found):
        return name, FunctionTransformation(found)
    raise EpsballError(f"'{name}' is neither an epsball.Transformation nor a function.")


class Transformed(nn.Module):
    def __init__(self, model: nn.Module, steps: Sequence[tuple[str, Transformation]]) -> None:
        super().__init__()
        self.model, self.steps, self.training = model, list(steps), model.training
        # Registered, so that a step with weights is frozen and moved with the model.
        functions = (getattr(step, "function", None) for _, step in steps)
        self.held = nn.ModuleList(f for f in functions if isinstance(f, nn.Module))

    def forward(self, x: Tensor) -> Any:
        images = x.to(torch.promote_types(x.dtype, torch.float32))
        for _, step in self.steps:
            images = transform(step, images)
        return self.model(images.to(x.dtype))

    def without_stand_ins(self) -> "Transformed":
        """The part whose gradient claims to be its own."""
        return Transformed(self.model, [pair for pair in self.steps if not pair[1].has_stand_in])

    def check(self, x: Tensor) -> torch.Size:
        """Refuses a step that does not make as many images in [0, 1]. Returns the last shape."""
        for name, step in self.steps:
            try:
                with torch.no_grad():
                    made = transform(step, x.clone())
            except Exception as error:
                reason = error if isinstance(error, EpsballError) else brief(error)
                raise PluginError(f"The defense '{name}' failed: {reason}") from error
            if not isinstance(made, Tensor) or not made.is_floating_point() or len(made) != len(x):
                raise PluginError(f"The defense '{name}' must return one float image a row.")
            if not ((made - 0.5).abs() <= 0.5 + PIXEL_ROUNDING).all():
                raise PluginError(f"The defense '{name}' returned pixels outside [0, 1].")
            x = made
        return x.shape[1:]


def transform(step: Transformation, x: Tensor) -> Tensor:
    """One call of `step`. Its draws follow the global generator, as a random model's do."""
    seed = int(torch.randint(2**62, (), device="cpu"))
    generator = torch.Generator(x.device).manual_seed(seed)
    if not (step.has_stand_in and x.requires_grad):
        return step.apply(x, generator)
    true = step.apply(x.detach().clone(), generator)
    made: Tensor = _Swap.apply(step.stand_in(x, generator.manual_seed(seed)), true)
    return made


class _Swap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stand_in: Tensor, true: Tensor) -> Tensor:
        return true.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
