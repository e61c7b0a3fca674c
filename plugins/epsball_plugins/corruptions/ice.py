"""A generated sheet of ice, in place of the benchmark's photographs of frost."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

SIDE = 640
FERNS, BRANCHES = 600, 16
LOOKS = (
    (0.30, 0.60, 0.65, 0.07),
    (0.80, 0.80, 0.85, 0.09),
    (0.80, 0.80, 0.85, 0.09),
    (0.55, 0.60, 0.65, 0.11),
    (0.45, 0.50, 0.55, 0.17),
)
"""Red, green, blue and contrast, which are near those of the five photographs."""


@cache
def sheet() -> Tensor:
    """Feathery crystals on a cloudy ground, with mean 0 and deviation 1. It tiles."""
    draws = np.random.RandomState(0)  # Its stream is frozen, so the sheet is the same everywhere.
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE))
    crystals = _filtered(np.sqrt(_ferns(draws)), np.exp(-6 * frequency**2))
    cloud = _filtered(draws.normal(size=(SIDE, SIDE)), (frequency + 1 / SIDE) ** -1.5)
    return torch.from_numpy(0.6 * crystals + 0.8 * cloud).float()


def _ferns(draws: np.random.RandomState) -> NDArray[np.float64]:
    """Stems with branches at 60 degrees, which shorten towards the tip. Points are complex."""
    roots = draws.uniform(0, SIDE, (FERNS, 2)) @ np.array([[1], [1j]])
    stems = draws.uniform(20, 100, (FERNS, 1)) * np.exp(2j * np.pi * draws.rand(FERNS, 1))
    places = draws.rand(FERNS, BRANCHES)
    turns = np.exp(1j * np.pi / 3 * draws.choice([-1, 1], places.shape))
    starts = np.hstack([roots, roots + places * stems]).reshape(-1, 1)
    lines = np.hstack([stems, 0.4 * (1 - places) * turns * stems]).reshape(-1, 1)
    points = starts + lines * np.linspace(0, 1, 100)
    rows, columns = (np.floor(part).astype(int) % SIDE for part in (points.imag, points.real))
    ink = np.broadcast_to(np.abs(lines), points.shape)
    drawn = np.bincount((rows * SIDE + columns).ravel(), ink.ravel(), SIDE**2)
    return drawn.reshape(SIDE, SIDE).astype(float)


def _filtered(field: NDArray[np.float64], gain: NDArray[np.float64]) -> NDArray[np.float64]:
    made = np.fft.irfft2(np.fft.rfft2(field - field.mean()) * gain)
    return made / float(made.std())
