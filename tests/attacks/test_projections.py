"""Projections, against scipy's solvers and against trying every support."""

from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.optimize import LinearConstraint, NonlinearConstraint, linprog, minimize

from epsball import EpsballError, Threat
from epsball_plugins.attacks.planes import shortest_move

VALUES = 6


def problems(count=8):
    """Images with some values on the box's walls, and points that are mostly outside it."""
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, count, VALUES, generator=generator, dtype=torch.float64)
    x = (0.5 + 0.5 * x).clamp(0, 1)
    return x, x + noise * torch.logspace(-1.5, 0.5, count)[:, None]


def nearest_by_scipy(x, point, norm, eps):
    """The variables are each value's rise and fall, which makes every constraint smooth."""
    change = np.hstack([np.eye(VALUES), -np.eye(VALUES)])
    room = np.concatenate([1 - x, x])
    balls = {
        "Linf": LinearConstraint(change, -eps, eps),
        "L2": NonlinearConstraint(lambda v: np.square(change @ v).sum(), -np.inf, eps**2),
        "L1": LinearConstraint(np.ones(2 * VALUES), -np.inf, eps),
    }
    found = minimize(
        lambda v: np.square(x + change @ v - point).sum(),
        np.zeros(2 * VALUES),
        jac=lambda v: 2 * (x + change @ v - point) @ change,
        method="SLSQP",
        bounds=[(0, most) for most in room],
        constraints=balls[norm],
        tol=1e-13,
    )
    return x + change @ found.x


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("norm", "eps"), [("Linf", 0.3), ("L2", 0.5), ("L1", 0.2), ("L1", 1.5)])
def test_the_projection_onto_ball_and_box_matches_scipy(norm, eps, dtype):
    x, points = problems()
    found = Threat(norm, eps).project(x.to(dtype), points.to(dtype))
    for image, point, ours in zip(x.numpy(), points.numpy(), found.numpy(), strict=True):
        assert ours == pytest.approx(nearest_by_scipy(image, point, norm, eps), abs=2e-5)


@pytest.mark.parametrize("count", [0, 1, 2, 7])
@pytest.mark.parametrize(("norm", "units"), [("L0", 6), ("L0-pixels", 3)])
def test_no_support_is_nearer_than_the_l0_projection(norm, units, count):
    x, points = (batch.view(-1, 2, 1, 3) for batch in problems())
    threat = Threat(norm, count)
    found = threat.project(x, points)
    errors = []
    for support in combinations(range(units), min(count, units)):
        mask = torch.zeros(units, dtype=torch.bool).index_fill_(0, torch.tensor(support).long(), 1)
        errors.append(points.clamp(0, 1).where(mask.view(-1, 1, 3), x).sub(points).square())
    least = torch.stack(errors).flatten(2).sum(2).amin(0)
    assert (found - points).square().flatten(1).sum(1).allclose(least)
    assert threat.allows(x, found).all()


@pytest.mark.parametrize("norm", ["Linf", "L2", "L1", "L0"])
def test_each_row_may_have_its_own_radius(norm):
    x, points = problems(3)
    radii = [2, 0, 1] if norm == "L0" else [0.02, 0, 0.5]
    together = Threat(norm, 0).norm.nearest(x, points, torch.tensor(radii, dtype=x.dtype))
    for row, radius in enumerate(radii):
        assert together[row].allclose(Threat(norm, radius).project(x, points)[row])


def test_the_l1_projection_spends_the_whole_budget_on_a_large_image_with_ties():
    x = torch.zeros(2, 3, 224, 224)
    points = torch.stack([x[0] + 1, torch.rand(x[1].shape, generator=torch.Generator())])
    threat = Threat("L1", 60)
    assert threat.distance(x, threat.project(x, points)).tolist() == pytest.approx([60] * 2, 1e-3)
    assert threat.nearly_allows(x, threat.project(x, points)).all()


@pytest.mark.parametrize("norm", ["Linf", "L2", "L1"])
def test_fabs_move_to_a_plane_is_the_shortest_that_scipy_finds(norm):
    x, points = problems()
    normals = torch.nn.functional.normalize(points - x)
    heights = torch.linspace(-0.25, 0.25, len(x), dtype=x.dtype)
    measure = Threat(norm, 0).norm.measure
    moves = shortest_move(x, normals, heights, Threat(norm, 0).norm)
    assert (heights + (moves * normals).sum(1)).abs().max() < 1e-5
    assert (x + moves).min() >= 0 and (x + moves).max() <= 1
    least = [shortest_by_scipy(*row, norm) for row in zip(x, normals, heights, strict=True)]
    assert measure(moves).tolist() == pytest.approx(least, rel=1e-4)


def shortest_by_scipy(x, normal, height, norm):
    x, normal, height = x.numpy(), normal.numpy(), float(height)
    box = list(zip(-x, 1 - x, strict=True))
    if norm == "L2":
        plane = LinearConstraint(normal, -height, -height)
        return minimize(lambda v: v @ v, 0 * x, bounds=box, constraints=plane, tol=1e-14).fun ** 0.5
    # Further variables bound the move: one for all values in Linf, and one for each in L1.
    spread = np.eye(VALUES) if norm == "L1" else np.ones((VALUES, 1))
    extra = spread.shape[1]
    return linprog(
        np.r_[np.zeros(VALUES), np.ones(extra)],
        np.block([[np.eye(VALUES), -spread], [-np.eye(VALUES), -spread]]),
        np.zeros(2 * VALUES),
        [np.r_[normal, np.zeros(extra)]],
        [-height],
        box + [(0, None)] * extra,
    ).fun


def test_l1_draws_are_uniform_in_the_ball():
    draws = Threat("L1", 1).norm.sample(torch.empty(20_000, 3), torch.Generator().manual_seed(0))
    lengths = draws.abs().sum(1)
    assert lengths.max() <= 1 and draws.mean(0).abs().max() < 0.01
    assert float((lengths < 0.5).float().mean()) == pytest.approx(0.5**3, abs=0.01)


def test_l0_counts_values_or_pixels_and_allows_nothing_for_rounding():
    x = torch.zeros(1, 3, 2, 2)
    moved = x.clone()
    moved[0, :, 0, 0], moved[0, 1, 1, 1] = 1, 1e-30
    assert [float(Threat(norm, 9).distance(x, moved)) for norm in ("L0", "L0-pixels")] == [4, 2]
    assert not Threat("L0", 3).nearly_allows(x, moved)
    with pytest.raises(EpsballError, match="count of changes"):
        Threat("L0", "8/255")
