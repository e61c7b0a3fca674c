"""An exponential moving average of a model's weights."""

import copy

import torch
from torch import nn

from epsball.target.borrow import tensors_of


class Average(nn.Module):
    """Holds the average as `model`. Buffers, such as batch norm's statistics, are averaged too."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        super().__init__()
        self.model, self.decay = copy.deepcopy(model).requires_grad_(False), decay

    @torch.no_grad()
    def update(self, model: nn.Module, updates: int) -> None:
        # Dividing by the total weight so far leaves the initial weights out of the average.
        share = (1 - self.decay) / (1 - self.decay**updates)
        for mean, latest in zip(tensors_of(self.model), tensors_of(model), strict=True):
            if mean.is_floating_point():
                mean.lerp_(latest, share)
            else:
                mean.copy_(latest)
