"""What a run keeps about its use of the model: passes, batch size and findings."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from epsball.errors import EpsballError


@dataclass
class Meter:
    """Counts passes. A pass is one image going forward or backward through the model or a copy."""

    forward: int = 0
    backward: int = 0
    refereed: int = 0
    """How many of the forward passes were the referee's."""
    listener: Callable[[int], None] | None = None

    @property
    def passes(self) -> int:
        return self.forward + self.backward

    def count(self, forward: int = 0, backward: int = 0) -> None:
        self.forward += forward
        self.backward += backward
        if self.listener:
            self.listener(forward + backward)


@dataclass
class Findings:
    """Flags cast doubt on an evaluation; notes only describe it. Each code is kept once."""

    flags: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def flag(self, code: str, message: str) -> None:
        self.flags.setdefault(code, f"{code}: {message}")

    def note(self, code: str, message: str) -> None:
        self.notes.setdefault(code, f"{code}: {message}")


@dataclass
class Chunker:
    """Splits work into batches, and halves the batch for good when memory runs out."""

    size: int
    findings: Findings

    def map(self, n: int, work: Callable[[slice], tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
        """Calls `work` on slices that cover `range(n)`, and joins what it returns."""
        parts, start = [], 0
        while start < n:
            # Even batches, so that the last is no small remainder.
            batches = -(-(n - start) // self.size)
            length = -(-(n - start) // batches)
            try:
                parts.append(work(slice(start, start + length)))
                start += length
            except (MemoryError, RuntimeError) as error:
                if not out_of_memory(error):
                    raise
                if length == 1:
                    raise EpsballError("The model runs out of memory on one image.") from error
                self.size = min(self.size, length // 2)
                self.findings.note("out-of-memory", "memory ran out, so batches were split")
        if len(parts) == 1:
            return parts[0]
        return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in str(error).lower() for phrase in phrases
    )
