"""The threat of a painted object in the scene, and the choice between it and a ball."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from epsball import options
from epsball.errors import EpsballError, unknown
from epsball.threat.ball import EPS_ROUNDING, Threat
from epsball.threat.norms import NORMS, Norm, Pixels, named
from epsball.threat.scenes import FORMS, Form, Views


@dataclass(frozen=True)
class Prop(Threat):
    """The attacker paints one object, which covers at most `eps` of an image. Chance poses it.

    So the only candidate for an image is the run's artwork, in the pose drawn for that image.
    """

    form: Form
    artwork: Tensor | None = field(default=None, repr=False, compare=False)
    _views: Views | None = field(default=None, repr=False, compare=False)
    _noise: Tensor | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return f"a {self.norm} on {100 * self.eps:g}% of the image"

    @property
    def spec(self) -> str:
        given = ",".join(f"{key}={value}" for key, value in options.values(self.form).items())
        return f"{self.norm}:{given}"

    def canvas(self, x: Tensor) -> Tensor:
        """A black artwork of the size that suits images like `x`."""
        if x.ndim != 4:
            raise EpsballError(f"A {self.norm} needs images of shape (channels, height, width).")
        return x.new_zeros(x.shape[1], *self.form.canvas(self.eps * x.shape[2:].numel()))

    def views(self, x: Tensor, count: int, generator: torch.Generator) -> Views:
        """Random poses in images like `x`, to train on."""
        return self.form.views(x, count, self.eps, generator)

    def painted(self, artwork: object, x: Tensor) -> Self:
        """The threat with its artwork, rounded to the 8 bits that a picture of it holds."""
        shape = self.canvas(x).shape
        if not isinstance(artwork, Tensor) or artwork.shape != shape:
            raise EpsballError(f"The artwork must be a tensor of shape {tuple(shape)}.")
        if not ((artwork >= 0) & (artwork <= 1)).all():
            raise EpsballError("The artwork leaves the box [0, 1].")
        return replace(self, artwork=(artwork.detach().to(x) * 255).round() / 255)

    def show(self, x: Tensor) -> Tensor:
        """The one allowed candidate for each image."""
        if self.artwork is None or self._views is None:
            raise EpsballError(f"no {self.norm} was exhibited while the attack prepared")
        return self._views.show(self.artwork, x)

    def staged(self, x: Tensor, generator: torch.Generator) -> Self:
        like = torch.empty(0, *x.shape[1:], dtype=torch.float64, device=generator.device)
        views = self.views(like, len(x), generator)
        noise = like.new_empty(len(x), *self.canvas(x).shape).uniform_(generator=generator)
        return replace(self, _views=views.to(x), _noise=noise.to(x))

    def of(self, rows: Tensor | slice) -> Self:
        return replace(self, _views=None if self._views is None else self._views[rows])

    def control(self, x: Tensor) -> Tensor:
        """Uniform noise as the artwork, new for each image, in the same poses."""
        assert self._views is not None and self._noise is not None
        return self._views.show(self._noise, x)

    def evidence(self) -> dict[str, Tensor]:
        if self.artwork is None:
            raise EpsballError(f"No {self.norm} was exhibited while the attacks prepared.")
        return {"artwork": self.artwork}

    def restored(self, evidence: dict[str, Tensor], x: Tensor) -> Self:
        return self.painted(evidence.get("artwork"), x)

    def distance(self, x: Tensor, candidates: Tensor) -> Tensor:
        """The share of each image that has changed."""
        return super().distance(x, candidates) / x.shape[2:].numel()

    def allows(self, x: Tensor, candidates: Tensor) -> Tensor:
        return super().allows(x, candidates) & self.nearly_allows(x, candidates)

    def nearly_allows(self, x: Tensor, candidates: Tensor) -> Tensor:
        posed = (candidates - self.show(x)).flatten(1).abs().amax(1) <= EPS_ROUNDING
        return super().nearly_allows(x, candidates) & (posed | (candidates == x).flatten(1).all(1))

    def objection(self, x: Tensor, candidates: Tensor) -> str:
        return f"is not the run's {self.norm} in the pose that was drawn for its image"


def measure_of(spec: str) -> Norm:
    """What `spec` measures in: a norm, or for a prop the pixels that it covers."""
    name = options.split(str(spec))[0]
    if name.lower() in FORMS:
        return Pixels(name.lower())
    try:
        return named(spec)
    except EpsballError:
        raise unknown("norm", str(spec), [*map(str, NORMS), *FORMS]) from None


def build_threat(spec: str, eps: float | str | None) -> Threat:
    """`spec` is a norm, or a prop with any options. Only a prop has an `eps` by default."""
    norm = measure_of(spec)
    if norm not in FORMS:
        if eps is None:
            raise EpsballError(f"This data has no usual budget in {norm}. Give eps.")
        return Threat(norm, eps)
    form = options.build(norm, FORMS[norm], options.split(spec)[1])
    assert isinstance(form, Form)
    area = form.usual_area if eps is None else Threat("L1", eps).eps
    if area > 1:
        raise EpsballError(f"A {norm}'s eps is its share of the image, such as 0.1, not {eps}.")
    return Prop(norm, area, form)
