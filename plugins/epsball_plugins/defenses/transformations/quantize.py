"""Bit-depth reduction (Xu et al. 2018; Guo et al. 2018)."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from epsball import Transformation


@dataclass(frozen=True)
class Quantize(Transformation):
    """Rounds each value to one of 2^bits levels (Xu et al. 2018)."""

    bits: Annotated[int, Field(ge=1, le=16)] = 3

    def apply(self, x: Tensor, generator: torch.Generator) -> Tensor:
        top = (1 << self.bits) - 1
        return (x * top).round_().div_(top)

    def stand_in(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return x
