"""Adversarial contrastive learning, with a high-pass view and pseudo-labels."""

import copy
import warnings
from dataclasses import dataclass
from typing import Annotated, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from epsball import Batch, Count, NonNegative
from epsball_plugins.defenses.contrastive import Contrastive, nt_xent

CLUSTERS = (2, 10, 50, 100, 500)


def high_pass(x: Tensor, radius: float) -> Tensor:
    """The images without the frequencies below `radius`, in cycles an image."""
    height, width = x.shape[2:]
    down = torch.fft.fftfreq(height, 1 / height, device=x.device)
    across = torch.fft.rfftfreq(width, 1 / width, device=x.device)
    high = down[:, None].hypot(across) >= radius
    filtered: Tensor = torch.fft.irfft2(torch.fft.rfft2(x) * high, (height, width))
    return filtered


def _cluster(features: Tensor, k: int) -> Tensor:
    from scipy.cluster.vq import kmeans2

    points = normalize(features).cpu().numpy()
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is only an unused label.
        _, labels = kmeans2(points, min(k, len(points)), minit="points")
    return torch.from_numpy(labels).to(features.device, torch.int64)


class _Parts(nn.Module):
    """What AdvCL trains beside the model, and every training image's pseudo-labels."""

    labels: Tensor

    def __init__(
        self, model: nn.Module, projector: nn.Module, features: Tensor, sizes: list[int]
    ) -> None:
        super().__init__()
        self.projector, self.sizes = projector, sizes
        self.heads = nn.Linear(features.shape[1], sum(sizes), device=features.device)
        self.register_buffer("labels", torch.stack([_cluster(features, k) for k in sizes], 1))
        norms = {
            name: module
            for name, module in model.named_modules()
            if isinstance(module, nn.modules.batchnorm._BatchNorm)
        }
        self.names, self.norms = list(norms), copy.deepcopy(nn.ModuleList(norms.values()))

    def benign(self, model: nn.Module, x: Tensor) -> Tensor:
        """The embedding through the spare batch norms. The model's own see only attacks."""
        spare = {
            f"{name}.{key}": tensor
            for name, norm in zip(self.names, self.norms, strict=True)
            for key, tensor in norm.state_dict(keep_vars=True).items()
        }
        embedding: Tensor = self.projector(torch.func.functional_call(model, spare, x))
        return embedding

    def pseudo_loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Each image's cross-entropy, averaged over the clusterings."""
        pairs = zip(logits.split(self.sizes, 1), self.labels[rows].T, strict=True)
        return torch.stack([cross_entropy(z, y, reduction="none") for z, y in pairs]).mean(0)


@dataclass(frozen=True)
class AdvCL(Contrastive):
    """Contrasts four views and fits clusters under attack, with no labels (Fan et al. 2021).

    The clusters are those of the model's features as the stage starts, so pre-train it first. There
    are 2, 10, 50, 100 and 500 of them, up to `most_clusters`, and `weight` is that of their loss.
    """

    steps: Count = 5
    weight: NonNegative = 0.2
    radius: NonNegative = 8
    most_clusters: Annotated[int, Field(ge=2)] = 500

    def prepare(self, model: nn.Module, x: Tensor, y: Tensor) -> nn.Module:
        features, sizes = self.features(model, x), [k for k in CLUSTERS if k <= self.most_clusters]
        return _Parts(model, self.projector(features), features, sizes)

    def loss(self, batch: Batch) -> Tensor:
        parts, x = cast(_Parts, batch.kept[type(self).__name__]), batch.original
        embed, classify = (
            nn.Sequential(batch.model, top) for top in (parts.projector, parts.heads)
        )
        with self.headless(batch.model):
            images = batch.x, batch.view(), high_pass(x, self.radius)
            views = [parts.benign(batch.model, image) for image in images]
            fixed = [view.detach() for view in views]
            against_views = batch.attack(
                self.rule(batch),
                self.steps,
                x=x,
                model=embed,
                loss=lambda z, _: nt_xent(z, *fixed, temperature=self.temperature),
            )
            against_clusters = batch.attack(
                self.rule(batch),
                self.steps,
                x=x,
                model=classify,
                loss=lambda z, _: parts.pseudo_loss(z, batch.rows),
            )
            contrast = nt_xent(embed(against_views), *views, temperature=self.temperature)
            pseudo = parts.pseudo_loss(classify(against_clusters), batch.rows)
        return (contrast + self.weight * pseudo).mean()
