"""Replays small batches from captured GPU graphs, where launching kernels is most of the cost."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import cast
from weakref import WeakSet

import torch
from torch import Tensor

from epsball.target.subject import Subject

Compute = Callable[[Tensor], Tensor]
Capture = Callable[[Compute, Tensor], Compute]

SIZES = (4, 8, 16, 32, 64)
"""A batch is padded up to one of these. Larger ones keep a GPU busy without help."""
PATIENCE = 8
"""Plain calls at a size before it is captured, since capturing costs a few calls."""


def capture_cuda(compute: Compute, sample: Tensor) -> Compute:
    graphed = torch.cuda.make_graphed_callables(compute, (sample,), num_warmup_iters=1)
    return cast("Compute", graphed)


class Replays:
    """The graphs of one engine. Padding, warm-up and every replay count as passes."""

    def __init__(self, subject: Subject, capture: Capture) -> None:
        self._subject, self._capture = subject, capture
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, Compute] = {}
        self._working = True
        _all.add(self)

    def forget(self) -> None:
        self._calls.clear()
        self._graphs.clear()

    def run(self, name: Hashable, compute: Compute, x: Tensor) -> Tensor:
        """`compute(x)`, for exactly one backward pass. `name` identifies `compute`."""
        size = next((size for size in SIZES if size >= len(x)), None)
        if size is None or not self._working or not x.requires_grad:
            return compute(x)
        key = name, size
        self._calls[key] += 1
        if self._calls[key] <= PATIENCE:
            return compute(x)
        padding = size - len(x)
        padded = torch.cat([x, x.detach()[:1].expand(padding, *x.shape[1:])])
        if key not in self._graphs and not self._learn(key, compute, padded.detach()):
            return compute(x)
        self._subject.meter.count(forward=size, backward=padding)
        # A graph writes every replay's output and gradient to the same memory.
        padded.register_hook(torch.clone)
        return self._graphs[key](padded)[: len(x)].clone()

    def _learn(self, key: Hashable, compute: Compute, x: Tensor) -> bool:
        """Captures a graph on other values than `x`, and keeps it if it is right on `x`."""
        meter = self._subject.meter
        try:
            graph = self._capture(compute, (1 - x).requires_grad_())
            expected, found = _trial(compute, x), _trial(graph, x)
            meter.count(forward=len(x), backward=4 * len(x))
            self._working = all(
                bool((a - b).norm() <= 0.01 * a.norm())
                for a, b in zip(expected, found, strict=True)
            )
        except Exception:
            self._working = False  # The model does something that a graph cannot hold.
        if self._working:
            self._graphs[key] = graph
            self._subject.findings.note("graphs", "small batches were replayed from GPU graphs")
        return self._working


_all: WeakSet[Replays] = WeakSet()


def forget_graphs() -> None:
    """Between shards. Padding moves the last bits, so no shard may inherit another's graphs."""
    for replays in _all:
        replays.forget()


def _trial(compute: Compute, x: Tensor) -> tuple[Tensor, Tensor]:
    leaf = x.clone().requires_grad_()
    logits = compute(leaf)
    (gradient,) = torch.autograd.grad(logits[:, -1].sum(), leaf)
    return logits.detach().clone(), gradient.clone()
