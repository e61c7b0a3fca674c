"""One artwork, trained over scenes that the threat draws, and scored on others."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from epsball import (
    GOALS,
    Attack,
    Count,
    Positive,
    Preparation,
    Prop,
    Region,
    Search,
    Slope,
    StepRule,
    Threat,
    ascend,
)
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
        scenes = _Scenes(self, preparation)
        start = scenes.prop.canvas(scenes.x).fill_(0.5)[None]
        box, rule = Threat("Linf", 1).around(start), _Painting(self, start)
        preparation.exhibit(ascend(scenes, box, start, rule, self.steps)[0][0])
        return self

    def run(self, search: Search) -> Tensor:
        assert isinstance(search.threat, Prop)
        return search.threat.show(search.x)


class _Scenes:
    """The objective of an artwork, as one row: the log-probability of a break in new scenes."""

    def __init__(self, painter: _Painter, preparation: Preparation) -> None:
        assert isinstance(preparation.threat, Prop)
        self.prop, self._model = preparation.threat, preparation.model
        self._batch, self._generator = painter.batch, preparation.generator
        self.x, labels = preparation.examples(painter.images)
        self._goal, poses = preparation.goal(labels), painter.poses
        self._fixed = self.prop.views(self.x, poses, self._generator) if poses else None

    def slope(self, point: Tensor, _: Tensor, /) -> Slope:
        rows, leaf, fixed = self._some(len(self.x)), point.detach().requires_grad_(), self._fixed
        if fixed:
            views = fixed[self._some(len(fixed))]
        else:
            views = self.prop.views(self.x, self._batch, self._generator)
        scenes = views.show(leaf[0], self.x[rows])
        slope = self._model.slope(scenes, self._loss, rows, self._model.draws or 1)
        return slope._replace(gradient=torch.autograd.grad(scenes, leaf, slope.gradient)[0])

    def _loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        return logsigmoid(self._goal[rows].loss(logits))

    def _some(self, count: int) -> Tensor:
        return torch.randint(count, (self._batch,), generator=self._generator, device=self.x.device)


class _Painting(StepRule):
    def __init__(self, painter: _Painter, start: Tensor) -> None:
        self._first, self._steps, self._adam = painter.step_size, painter.steps, Adam(start)

    def step(self, number: int, point: Tensor, slope: Slope, region: Region) -> Tensor:
        size = annealed(self._first, self._first / 10, number / self._steps)
        return region.project_(self._adam.climb_(point.clone(), slope.gradient, size, number))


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
