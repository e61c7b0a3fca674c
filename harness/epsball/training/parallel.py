"""Averages the workers' gradients with DistributedDataParallel."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from epsball.training.batch import Batch


class _WholeLoss(nn.Module):
    """A defense may call the model many times, and DDP wants one call for each update."""

    def __init__(self, parts: nn.Module, loss: Callable[[Batch], Tensor], like: Tensor) -> None:
        super().__init__()
        self.parts, self.loss = parts, loss
        # A loss may leave weights out, and DDP warns if it looks for such and finds none.
        self.unused = nn.Parameter(like.new_zeros(1))

    def forward(self, batch: Callable[[], Batch]) -> Tensor:
        return self.loss(batch())


def in_parallel(
    parts: nn.Module, loss: Callable[[Batch], Tensor], device: torch.device
) -> Callable[[Batch], Tensor]:
    """`loss`, whose backward pass leaves the mean gradient in the learning weights of `parts`."""
    whole = _WholeLoss(parts, loss, torch.empty(0, device=device))
    shared = DistributedDataParallel(whole, find_unused_parameters=True)
    # Behind a function, since DDP would take a dataclass apart to move its tensors.
    return lambda batch: shared(lambda: batch)
