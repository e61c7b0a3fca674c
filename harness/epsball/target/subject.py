"""The model under evaluation, with what the harness has learnt about it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from epsball.target.meter import Chunker, Findings, Meter
from epsball.target.outputs import Reading

ROUNDING = 1e-5
"""How far rounding may move float32 logits, as a share of an example's largest one."""


@dataclass
class Subject:
    """The user's own model. The referee scores on this, and plugins never hold it."""

    module: nn.Module
    device: torch.device
    dtype: torch.dtype
    chunker: Chunker
    findings: Findings
    meter: Meter = field(default_factory=Meter)
    reading: Reading = field(default_factory=Reading)
    classes: int = 0
    random: bool = False
    coupled: bool = False
    """Whether a row's output depends on the other rows of its batch."""
    overwrites_input: bool = True

    @property
    def rounding(self) -> float:
        return max(ROUNDING, 2 * torch.finfo(self.dtype).eps)

    def call(self, x: Tensor, module: Callable[[Tensor], object] | None = None) -> object:
        """One counted call of the model, or of a copy of it."""
        self.meter.count(forward=len(x))
        module = self.module if module is None else module
        return module(x.to(self.dtype, copy=self.overwrites_input))

    def scores(self, x: Tensor) -> Tensor:
        def work(rows: slice) -> tuple[Tensor]:
            return (self.reading.scores(self.call(x[rows]), len(x[rows])).clone(),)

        if not len(x):
            return x.new_empty(0, self.classes)
        with torch.no_grad():
            return self.chunker.map(len(x), work)[0]

    def agrees(self, scores: Tensor, others: Tensor, slack: float = 10) -> bool:
        """Whether two readings differ by no more than `slack` times the rounding."""
        scores, others = (s.nan_to_num(0, 0, 0) for s in (scores, others))
        if self.reading.probabilities:
            scores, others = (s.clamp_min(1e-30).log() - 1 for s in (scores, others))
        return bool((scores - others).abs().max() <= slack * self.rounding * scores.abs().max())
