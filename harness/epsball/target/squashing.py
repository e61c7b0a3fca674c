"""Recovers the logits of a model that returns probabilities, even where those have underflowed."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

SQUASHES = {"softmax", "special_softmax", "sigmoid", "special_expit", "argmax"}


class BeforeSquashing(TorchFunctionMode):
    """Notes what went into the model's last softmax or sigmoid, or its last run of them."""

    def __init__(self) -> None:
        super().__init__()
        self._before: Tensor | None = None
        self._after: Tensor | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in SQUASHES and args:
            if args[0] is not self._after:
                self._before = args[0]
            self._after = result
        return result

    def logits(self, logs: Tensor, one_output: bool) -> Tensor:
        """What was noted, if it picks the same classes as `logs`; otherwise `logs` itself."""
        n, classes = logs.shape
        if self._before is None or self._before.numel() != n * (1 if one_output else classes):
            return logs
        found = self._before.reshape(n, -1).to(logs.dtype)
        if one_output:
            found = torch.cat([logs[:, :1], found], 1)
        picked = logs.gather(1, found.argmax(1, keepdim=True))[:, 0]
        return found if torch.equal(picked, logs.amax(1)) else logs
