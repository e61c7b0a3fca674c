"""Mends gradients that are not finite, and remembers what was wrong with them."""

import math

import torch
from torch import Tensor

from epsball.target.meter import Findings

MOST_UNREAD = 1000
FEWEST_ROWS = 4
"""One image alone can sit where every unit is off, so its zero gradient is no sign of masking."""


class Faults:
    """A step only notes its gradient's extremes. The host reads many steps' at once."""

    def __init__(self) -> None:
        self._extremes: dict[bool, list[Tensor]] = {True: [], False: []}
        self._non_finite = self._zero = False

    def mend(self, gradient: Tensor) -> Tensor:
        unread = self._extremes[len(gradient) >= FEWEST_ROWS]
        unread += gradient.aminmax()
        if len(unread) > MOST_UNREAD:
            self._read()
        # An infinite entry keeps its sign for Linf steps, without swamping L2 ones.
        return gradient.contiguous().nan_to_num(0, 1e-20, -1e-20)

    def report(self, findings: Findings) -> None:
        self._read()
        if self._non_finite:
            findings.flag(
                "nan-gradients", "some gradient entries were NaN or infinite, and were replaced"
            )
        if self._zero:
            findings.flag("zero-gradients", "the gradient was zero on a whole batch of images")
        self._non_finite = self._zero = False

    def _read(self) -> None:
        for whole_batch, unread in self._extremes.items():
            values = torch.stack(unread).tolist() if unread else []
            self._non_finite |= not all(map(math.isfinite, values))
            self._zero |= whole_batch and (0, 0) in zip(values[::2], values[1::2], strict=True)
            unread.clear()
