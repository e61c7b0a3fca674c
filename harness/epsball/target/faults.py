"""Mends gradients that are not finite, and remembers what was wrong with them."""

import torch
from torch import Tensor

from epsball.target.meter import Findings

MOST_UNREAD = 1000
FEWEST_ROWS = 4
"""One image alone can sit where every unit is off, so its zero gradient is no sign of masking."""


class Faults:
    """A step only notes its gradient's extremes. They are judged together, on the device."""

    def __init__(self, device: torch.device) -> None:
        self._extremes: dict[bool, list[Tensor]] = {True: [], False: []}
        self._found = torch.zeros(2, dtype=torch.bool, device=device)

    def mend(self, gradient: Tensor) -> Tensor:
        unread = self._extremes[len(gradient) >= FEWEST_ROWS]
        unread += gradient.aminmax()
        if len(unread) > MOST_UNREAD:
            self._read()
        # An infinite entry keeps its sign for Linf steps, without swamping L2 ones.
        return gradient.contiguous().nan_to_num(0, 1e-20, -1e-20)

    def report(self, findings: Findings) -> None:
        self._read()
        non_finite, zero = self._found.tolist()
        self._found.zero_()
        if non_finite:
            findings.flag(
                "nan-gradients", "some gradient entries were NaN or infinite, and were replaced"
            )
        if zero:
            findings.flag("zero-gradients", "the gradient was zero on a whole batch of images")

    def _read(self) -> None:
        for whole_batch, unread in self._extremes.items():
            if unread:
                largest = torch.stack(unread).view(-1, 2).abs().amax(1)
                faults = ~largest.isfinite(), (largest == 0) & whole_batch
                self._found |= torch.stack(faults).any(1)
                unread.clear()
