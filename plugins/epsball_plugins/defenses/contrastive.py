"""What the contrastive defenses share: a projection head and the NT-Xent loss."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from epsball import Count, Positive
from epsball_plugins.defenses.steps import UsesPGD


def nt_xent(*views: Tensor, temperature: float) -> Tensor:
    """The loss of each image, averaged over its views and over each one's positives."""
    count, n = len(views), len(views[0])
    with torch.autocast(views[0].device.type, enabled=False):
        unit = normalize(torch.cat(views).float())
        similarity = unit @ (unit.T / temperature)
    rivals = similarity.fill_diagonal_(-torch.inf).logsumexp(1).view(count, n)
    own = unit.view(count, n, -1)
    positives = (own * (own.sum(0) - own)).sum(2) / (temperature * (count - 1))
    return (rivals - positives).mean(0)


@dataclass(frozen=True)
class Contrastive(UsesPGD):
    """Pre-trains everything below the last linear layer, and reads no label."""

    select = "last"
    augmentation: ClassVar[dict[str, float]] = {"crop": 0.6, "jitter": 0.4}
    temperature: Positive = 0.5
    projection: Count = 128

    def features(self, model: nn.Module, x: Tensor) -> Tensor:
        with self.headless(model), torch.no_grad():
            return torch.cat([model(part) for part in x.split(256)])

    def projector(self, features: Tensor) -> nn.Module:
        width, device = features.shape[1], features.device
        hidden = max(width, self.projection)
        return nn.Sequential(
            nn.Linear(width, hidden, device=device),
            nn.ReLU(),
            nn.Linear(hidden, self.projection, device=device),
        )
