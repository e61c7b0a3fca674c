"""Finds logits inside a model whose output hides them, as a vote or a top-1 output does."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from epsball import Lens, Search
from epsball_plugins.attacks.bridging import LAYERS
from epsball_plugins.suites.standard.diagnostics import spread_over

SAMPLE = 8
LEAST_AGREEMENT = 0.5
"""How often a layer must name the true class to be taken for a classifier."""
MOST_LENSES = 3


class Inner(TorchFunctionMode):
    """A lens that returns the mean of the `chosen` layer outputs that have a column a class."""

    rescores = True

    def __init__(
        self, classes: int, chosen: Sequence[int] = (), repair: Lens | None = None
    ) -> None:
        super().__init__()
        self._classes, self._chosen, self._repair = classes, chosen, repair
        self.found: list[Tensor] = []

    def __call__(self, model: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        self.found, self._shape = [], (len(x), self._classes)
        with self:
            output = self._repair(model, x) if self._repair else model(x)
        # A model that branches on its input may not make the same calls every time.
        parts = [self.found[place] for place in self._chosen if place < len(self.found)]
        return torch.stack(parts).mean(0).to(output.dtype) if parts else output

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        layer = getattr(func, "__name__", "") in LAYERS and isinstance(result, Tensor)
        if layer and result.shape[:2] == self._shape:
            self.found.append(result.reshape(*self._shape, -1).mean(2))
        return result


def inner_lenses(search: Search, repair: Lens | None) -> list[Lens]:
    """Lenses onto the inner classifiers, unless the output is one of them, rescaled."""
    sample = spread_over(search, min(SAMPLE, max(2, len(search))))
    classes = search.model.classes
    # Two versions of each image, so that one image alone shows whether the scale is fixed.
    faded = sample.x.lerp(torch.full_like(sample.x, 0.5), 0.1)
    with torch.no_grad():
        lens, seen = Inner(classes), []
        for part in torch.cat([sample.x, faded]).split(search.model.batch_size):
            seen.append([search.model.through(lens)(part), *lens.found])
    output, *found = (torch.cat(parts).double() for parts in zip(*seen, strict=False))
    labels = sample.y.repeat(2)
    agreement = {i: float((z.argmax(1) == labels).float().mean()) for i, z in enumerate(found)}
    places = [i for i in agreement if agreement[i] >= LEAST_AGREEMENT]
    hidden = [i for i in places if not _rescaled(found[i], output)]
    if not hidden or _rescaled(torch.stack([found[i] for i in places]).mean(0), output):
        return []
    hidden.sort(key=agreement.__getitem__, reverse=True)
    choices = [hidden] * (len(hidden) > 1) + [[i] for i in hidden]
    return [Inner(classes, chosen, repair) for chosen in choices[:MOST_LENSES]]


def _rescaled(logits: Tensor, output: Tensor) -> bool:
    """Whether the two differ only by one positive factor, and a shift of each row."""
    first, second = ((z - z.mean(1, keepdim=True)).flatten() for z in (logits, output))
    return bool(first @ second > 0.9999 * first.norm() * second.norm())
