"""The threat of a norm ball inside the box [0, 1]."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from epsball.errors import EpsballError
from epsball.options import fraction, number
from epsball.rows import per_row
from epsball.threat.norms import LINF, Norm, Radius, named

FLOAT32_STEP = 2.0**-23
EPS_ROUNDING = 1e-5


@dataclass(frozen=True, init=False)
class Threat:
    """Every input in [0, 1] within `eps` of the clean one. `eps` may be text such as `8/255`."""

    norm: Norm
    eps: float

    def __init__(self, norm: str, eps: float | str) -> None:
        object.__setattr__(self, "norm", named(norm))
        try:
            object.__setattr__(self, "eps", number(eps))
        except ValueError as error:
            raise EpsballError(f"eps: {error}.") from None
        if not 0 <= self.eps < math.inf:
            raise EpsballError(f"eps must be finite and not negative, but it is {eps}.")
        if self.norm == LINF and self.eps > 1:
            raise EpsballError(
                f"Linf eps {self.eps:g} is more than the whole pixel range, which is [0, 1]. "
                f"Did you mean {self.eps:g}/255?"
            )
        if self.norm.order == 0 and not self.eps.is_integer():
            raise EpsballError(f"{self.norm} eps is a count of changes, so it cannot be {eps}.")

    def __str__(self) -> str:
        return f"{self.norm} {fraction(self.eps)}"

    @property
    def radius(self) -> Radius:
        """`eps`. In a suite's `sweep` it is a tensor, with one budget for each row."""
        return self.eps

    def radius_like(self, x: Tensor) -> Radius:
        """`radius`, in the dtype of `x` if it is a tensor."""
        return self.eps

    @property
    def spec(self) -> str:
        """What builds it again, with `eps`."""
        return str(self.norm)

    def widened(self, factor: float) -> "Threat":
        return Threat(self.norm, factor * self.eps)

    def staged(self, x: Tensor, generator: torch.Generator) -> Self:
        """The threat as it applies to one shard's images. A ball is the same everywhere."""
        return self

    def of(self, rows: Tensor | slice) -> Self:
        """The staged threat for some of its rows."""
        return self

    def control(self, x: Tensor) -> Tensor | None:
        """Candidates made with no knowledge of the model, where an attack is shown beside some."""
        return None

    def evidence(self) -> dict[str, Tensor]:
        """What a stored shard must hold for `restored` to give this threat again."""
        return {}

    def restored(self, evidence: dict[str, Tensor], x: Tensor) -> Self:
        return self

    def distance(self, x: Tensor, candidates: Tensor) -> Tensor:
        """Each candidate's distance from its clean input, in float64."""
        return self.norm.measure(candidates.double() - x.double())

    def allows(self, x: Tensor, candidates: Tensor) -> Tensor:
        """Whether each candidate is in the ball and the box, with no tolerance. NaN is not."""
        return (self.distance(x, candidates) <= self.radius) & (_outside_box(candidates) <= 0)

    def nearly_allows(self, x: Tensor, candidates: Tensor) -> Tensor:
        """Whether each candidate is allowed, or outside by float32 rounding alone."""
        order = self.norm.order
        steps: float = order and FLOAT32_STEP * x.shape[1:].numel() ** (1 / order)
        in_ball = self.distance(x, candidates) <= self.radius + self._rounding + steps
        return in_ball & self.nearly_in_box(candidates)

    def nearly_in_box(self, candidates: Tensor) -> Tensor:
        return _outside_box(candidates) <= self._rounding + FLOAT32_STEP

    def objection(self, x: Tensor, candidates: Tensor) -> str:
        """Why the worst of these candidates is not allowed."""
        if not candidates.isfinite().all():
            return "holds NaN or infinity"
        if _outside_box(candidates).max() > FLOAT32_STEP:
            low, high = candidates.min(), candidates.max()
            return f"leaves the box [0, 1]: its values run from {low:.7g} to {high:.7g}"
        worst = self.distance(x, candidates).max()
        return f"is over budget: its {self.norm} distance is {worst:.7g}, and eps is {self.eps:.7g}"

    def pull_in(self, x: Tensor, candidates: Tensor) -> Tensor:
        """The candidates in the dtype of `x`, each moved just enough to be allowed."""
        pulled = candidates.to(x.dtype).clamp(0, 1)
        # The second radius absorbs float64's own rounding in measuring a sum of squares.
        for share in (1, 1 - 1e-9):
            over = self.distance(x, pulled) > self.radius
            if not over.any():
                break
            radius = self.of(over).radius * share
            delta = self.norm.project(pulled[over].double() - x[over].double(), radius)
            pulled[over] = _moved(x[over], delta)
        return pulled

    def project(self, x: Tensor, candidates: Tensor) -> Tensor:
        """The candidates' nearest points in both the ball around `x` and the box."""
        return self.norm.nearest(x, candidates, self.radius_like(x))

    def around(self, x: Tensor) -> "Region":
        """The allowed inputs near `x`, prepared for a loop that projects many times."""
        if self.norm != LINF:
            return Region(self, x)
        eps = per_row(torch.as_tensor(self.radius, dtype=torch.float64, device=x.device), x)
        if x.dtype == torch.float32:
            return Region(self, x, _float32_corners(x, eps))
        return Region(self, x, (_moved(x, -eps).clamp_(min=0), _moved(x, eps).clamp_(max=1)))

    @property
    def _rounding(self) -> float:
        return EPS_ROUNDING * self.eps if self.norm.order else 0


@dataclass(frozen=True, init=False, eq=False)
class Graded(Threat):
    """A budget for each row. `eps` is the most that any may have."""

    _radii: Tensor

    def __init__(self, norm: Norm, eps: float, radii: Tensor) -> None:
        vars(self).update(norm=norm, eps=eps, _radii=radii)

    @property
    def radius(self) -> Tensor:
        return self._radii

    def radius_like(self, x: Tensor) -> Tensor:
        return self._radii.to(x.dtype)

    def widened(self, factor: float) -> Threat:
        return Graded(self.norm, factor * self.eps, factor * self._radii)

    def of(self, rows: Tensor | slice) -> Self:
        return type(self)(self.norm, self.eps, self._radii[rows])


def _outside_box(candidates: Tensor) -> Tensor:
    flat = candidates.flatten(1)
    return torch.maximum(flat.amax(1) - 1, -flat.amin(1))


def _moved(x: Tensor, delta: Tensor) -> Tensor:
    """`x + delta` in the dtype of `x`, rounded towards `x`."""
    exact = x.double()
    moved = (exact + delta).to(x.dtype)
    too_far = (moved.double() - exact).abs_() > delta.abs()
    return torch.nextafter(moved, moved.lerp(x, too_far.to(x.dtype)))


def _float32_corners(x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
    """As `_moved` would give them, in a third of the time: it cuts float64's spare bits."""
    spare, exact = 2**29 - 1, x.double()
    low, high = exact.sub(eps).clamp_min_(0), exact.add_(eps)
    low.view(torch.int64).add_(spare).bitwise_and_(~spare)
    high.view(torch.int64).bitwise_and_(~spare)
    return low.float(), high.float().clamp_max_(1)


@dataclass(frozen=True)
class Region:
    """The allowed inputs around each row of `x`. Indexing selects rows."""

    threat: Threat
    x: Tensor
    corners: tuple[Tensor, Tensor] | None = None
    """The lowest and highest allowed values, where the region is itself a box."""

    def __getitem__(self, rows: Tensor | slice) -> "Region":
        corners = self.corners and (self.corners[0][rows], self.corners[1][rows])
        return Region(self.threat.of(rows), self.x[rows], corners)

    @property
    def radius(self) -> Radius:
        """The threat's, ready to multiply `x`."""
        radius = self.threat.radius_like(self.x)
        return per_row(radius, self.x) if isinstance(radius, Tensor) else radius

    def project_(self, point: Tensor) -> Tensor:
        """Projects `point` onto the region, reusing its memory where possible."""
        if self.corners is None:
            return self.threat.norm.confine(self.x, point, self.threat.radius_like(point))
        return point.clamp_(*self.corners)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        """Uniform draws from the ball, cut to the box. In L0, random changes to eps values."""
        unit = self.threat.norm.sample(self.x, generator)
        return self.project_(torch.add(self.x, unit, alpha=self.threat.eps))
