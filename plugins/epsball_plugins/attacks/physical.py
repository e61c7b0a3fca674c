"""One artwork, trained over scenes that the threat draws, and scored on others."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from epsball import GOALS, Attack, Count, Positive, Preparation, Prop, Search
from epsball_plugins.attacks.steps import Adam, annealed


@dataclass(frozen=True)
class _Painter(Attack):
    goals = GOALS
    steps: Count = 500
    step_size: Positive = 0.1
    batch: Count = 32
    images: Count = 2000
    poses: Count | None = None

    def prepare(self, preparation: Preparation) -> Attack:
        prop, generator = preparation.threat, preparation.generator
        assert isinstance(prop, Prop)
        x, labels = preparation.examples(self.images)
        goal = preparation.goal(labels)
        artwork = prop.canvas(x).fill_(0.5)
        fixed = prop.views(x, self.poses, generator) if self.poses else None
        adam = Adam(artwork)

        def some(count: int) -> Tensor:
            return torch.randint(count, (self.batch,), generator=generator, device=x.device)

        def loss(logits: Tensor, rows: Tensor) -> Tensor:
            """The log-probability of a break."""
            return logsigmoid(goal[rows].loss(logits))

        for number in range(self.steps):
            rows = some(len(x))
            views = fixed[some(len(fixed))] if fixed else prop.views(x, self.batch, generator)
            leaf = artwork.detach().requires_grad_()
            scenes = views.show(leaf, x[rows])
            slope = preparation.model.slope(scenes, loss, rows, preparation.model.draws or 1)
            (gradient,) = torch.autograd.grad(scenes, leaf, slope.gradient)
            size = annealed(self.step_size, self.step_size / 10, number / self.steps)
            adam.climb_(artwork, gradient, size, number).clamp_(0, 1)
        preparation.exhibit(artwork)
        return self

    def run(self, search: Search) -> Tensor:
        assert isinstance(search.threat, Prop)
        return search.threat.show(search.x)


@dataclass(frozen=True)
class AdversarialPatch(_Painter):
    """One patch for all images, over position, turn, scale and light (Brown et al. 2017)."""

    norms = ("patch",)
    paper = "arxiv.org/abs/1712.09665"


@dataclass(frozen=True)
class AdversarialTexture(_Painter):
    """The paint of a 3D object, over pose, light and background (Athalye et al. 2018)."""

    norms = ("texture",)
    paper = "arxiv.org/abs/1707.07397"
