"""A small differentiable renderer: a flat patch or a painted solid, posed in front of an image.

Each pixel casts one ray straight ahead. Once a pose is drawn, the scene is affine in the artwork.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from epsball.options import Options, Share

Degrees = Annotated[float, Field(ge=0, le=180)]


@dataclass(frozen=True)
class Views:
    """Poses, as what each pixel shows. Indexing selects poses."""

    places: Tensor
    """(poses, height, width, 2): the point of the artwork, from -1 to 1."""
    gain: Tensor
    offset: Tensor
    covered: Tensor

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Tensor | slice) -> "Views":
        return Views(*(part[rows] for part in vars(self).values()))

    def to(self, like: Tensor) -> "Views":
        return Views(*(part.to(like) for part in vars(self).values()))

    def show(self, artwork: Tensor, x: Tensor) -> Tensor:
        """The images `x`, with `artwork` in one pose in front of each."""
        artworks = artwork.expand(len(x), -1, -1, -1)
        paint = grid_sample(artworks, self.places, padding_mode="border", align_corners=False)
        return x.lerp(self.offset.addcmul(paint, self.gain).clamp(0, 1), self.covered)


class Hits(NamedTuple):
    depth: Tensor
    """Positive where a ray meets the object, and less so towards its outline."""
    places: Tensor
    shade: Tensor


@dataclass(frozen=True)
class Form(Options, ABC):
    """An object, and the ranges of its poses. Its own coordinates run from -1 to 1."""

    usual_area: ClassVar[float]
    scale: Annotated[float, Field(gt=0, le=1)] = 0.8
    """The smallest width, as a share of the largest."""
    light: Share = 0.1
    """Contrast varies by this much either way, and brightness by half as much."""

    @property
    @abstractmethod
    def outline(self) -> tuple[float, float]:
        """The largest area that it covers, and the furthest that it reaches from its centre."""

    @abstractmethod
    def canvas(self, area: float) -> tuple[int, int]:
        """The artwork's height and width, for an object that covers `area` pixels."""

    @abstractmethod
    def trace(self, rays: Tensor, area: float, generator: torch.Generator) -> Hits:
        """Turns the object at random, and casts `rays` of shape (poses, height, width, 2)."""

    def views(self, like: Tensor, count: int, share: float, generator: torch.Generator) -> Views:
        """Random poses, in which it covers at most `share` of an image like those of `like`."""
        height, width = like.shape[2:]
        area, (outline, reach) = share * height * width, self.outline
        draws = like.new_empty(5, count, 1, 1).uniform_(-1, 1, generator=generator)
        size = max(area / outline, 1e-6) ** 0.5 * (1 - (1 - self.scale) * draws[0].abs())
        axes = []
        for length, draw, shape in ((width, draws[1], (1, -1)), (height, draws[2], (-1, 1))):
            pixels = torch.arange(length, device=like.device).view(shape) + (1 - length) / 2
            axes.append((pixels - draw * (length / 2 - reach * size).clamp_min(0)) / size)
        hits = self.trace(torch.stack(torch.broadcast_tensors(*axes), 3), area, generator)
        # Whole pixels can add up to more than the area, so the outermost are left bare.
        depths = torch.nn.functional.pad(hits.depth.flatten(1), (0, 1))
        most = int(area) - (int(area) / (height * width) > share)
        edge = depths.kthvalue(depths.shape[1] - most, keepdim=True).values.clamp_min(0)
        covered = (hits.depth > edge[..., None]).to(like.dtype)
        gain, offset = hits.shade * (1 + self.light * draws[3]), self.light / 2 * draws[4]
        return Views(hits.places, gain[:, None], offset[:, None], covered[:, None])


@dataclass(frozen=True)
class Patch(Form):
    """A flat sticker."""

    usual_area = 0.1
    shape: Literal["square", "disc"] = "square"
    rotation: Degrees = 22.5
    """The largest turn either way, in degrees."""

    @property
    def outline(self) -> tuple[float, float]:
        turn = math.radians(min(self.rotation, 45))
        return (4, math.cos(turn) + math.sin(turn)) if self.shape == "square" else (math.pi, 1)

    def canvas(self, area: float) -> tuple[int, int]:
        side = max(round(2 * (area / self.outline[0]) ** 0.5), 1)
        return side, side

    def trace(self, rays: Tensor, area: float, generator: torch.Generator) -> Hits:
        limit = math.radians(self.rotation)
        angle = rays.new_empty(len(rays), 1, 1).uniform_(-limit, limit, generator=generator)
        places = torch.view_as_real(torch.view_as_complex(rays) * torch.exp(1j * angle))
        out = places.abs().amax(3) if self.shape == "square" else places.norm(dim=3)
        return Hits(1 - out, places, torch.ones_like(angle))


@dataclass(frozen=True)
class Texture(Form):
    """A solid under one lamp. Its artwork is six faces, in two rows."""

    usual_area = 0.5
    shape: Literal["cube", "sphere"] = "cube"
    rotation: Degrees = 180
    """The largest turn from facing the camera, about any axis. 180 allows every orientation."""
    shading: Share = 0.3
    """How much darker a surface is where the lamp does not reach it."""

    @property
    def outline(self) -> tuple[float, float]:
        return (4 * 3**0.5, 3**0.5) if self.shape == "cube" else (math.pi, 1)

    def canvas(self, area: float) -> tuple[int, int]:
        side = max(round((area / 3) ** 0.5), 1)  # About three faces are in view.
        return 2 * side, 3 * side

    def trace(self, rays: Tensor, area: float, generator: torch.Generator) -> Hits:
        draws = rays.new_empty(len(rays), 7).normal_(generator=generator)
        # The camera's three axes and the way to the lamp, in the solid's own coordinates.
        right, down, ahead = _turned(draws[:, :4], self.rotation / 180)[:, :, None, None].unbind(1)
        lamp = normalize(normalize(draws[:, None, None, 4:], dim=3) - ahead, dim=3)
        origin = rays[..., :1] * right + rays[..., 1:] * down
        depth, hit = _SOLIDS[self.shape](origin, ahead)
        extent, axis = hit.abs().max(3, keepdim=True)
        side = hit.gather(3, axis).sign()
        facing = (lamp.expand_as(hit).gather(3, axis) * side)[..., 0]
        if self.shape == "sphere":
            facing = (hit * lamp).sum(3)
        others = (axis + torch.arange(1, 3, device=axis.device)) % 3
        inside = 1 - 2 / self.canvas(area)[0]  # Half a texel in, so that faces do not bleed.
        on_face = (hit.gather(3, others) / extent.clamp_min(1e-9)).clamp(-inside, inside)
        places = (on_face[..., :1] + 2 * axis - 2) / 3, (on_face[..., 1:] + side) / 2
        shade = 1 - self.shading * (1 - facing.clamp(0, 1))
        return Hits(depth, torch.cat(places, 3), shade)


def _turned(quaternions: Tensor, share: float) -> Tensor:
    """Rotation matrices, by `share` of each angle. Gaussian quaternions give uniform rotations."""
    axis = quaternions[:, 1:]
    angle = 2 * share * torch.atan2(axis.norm(dim=1), quaternions[:, 0].abs())
    unit = torch.eye(3, dtype=axis.dtype, device=axis.device)[None]
    spin: Tensor = torch.linalg.cross(unit, (normalize(axis) * angle[:, None])[:, None])
    return spin.matrix_exp()


def _cube(origin: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
    # A ray is inside between its last entry to the three slabs and its first exit.
    ahead = ahead.abs().clamp_min(1e-6).copysign(ahead)
    middle, half = -origin / ahead, 1 / ahead.abs()
    enter, leave = (middle - half).amax(3), (middle + half).amin(3)
    return leave - enter, origin + enter[..., None] * ahead


def _sphere(origin: Tensor, ahead: Tensor) -> tuple[Tensor, Tensor]:
    depth = 1 - origin.square().sum(3)
    return depth, origin - depth.clamp_min(0).sqrt()[..., None] * ahead


_SOLIDS: dict[str, Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "cube": _cube,
    "sphere": _sphere,
}
FORMS: dict[str, type[Form]] = {"patch": Patch, "texture": Texture}
