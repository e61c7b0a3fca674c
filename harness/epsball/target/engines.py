"""What runs a search's passes: the user's model, or a tuned copy that matches it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.target.convolution import phase_convolutions, unfold_convolutions
from epsball.target.graphs import Replays, capture_cuda
from epsball.target.squashing import BeforeSquashing
from epsball.target.subject import Subject
from epsball.target.tuning import fold_batch_norms, plain_state, private_copy, to_channels_last

Lens = Callable[[Callable[[Tensor], Tensor], Tensor], Tensor]
"""Given a function from images to logits, and images, calls it and returns the logits.

It may change how gradients flow back. A lens with a true `replayable` attribute keeps all its
changing state in device tensors, so a GPU may capture it in a graph.
"""

WIDE_CHANNELS, WIDE_LAYERS = 16, 5
"""On a CPU, channels-last pays for its conversions only with this many wide convolutions."""
REDUCED_PRECISION_SLACK = 500
"""float16 logits may be off by this many times the rounding of float32 ones: 0.5%."""


@dataclass
class Engine:
    """One way to compute the model's logits."""

    subject: Subject
    module: nn.Module
    channels_last: bool = False
    precision: torch.dtype | None = None
    replays: Replays | None = None

    def scores(self, x: Tensor) -> Tensor:
        if self.channels_last:
            x = x.to(memory_format=torch.channels_last)
        if self.precision is None:
            output = self.subject.call(x, self.module)
        else:
            with torch.autocast(x.device.type, self.precision, cache_enabled=False):
                output = self.subject.call(x, self.module)
        return self.subject.reading.scores(output, len(x))

    def logits(self, x: Tensor, lens: Lens | None, once: bool) -> Tensor:
        """`once` promises exactly one backward pass before the next call."""
        compute: Callable[[Tensor], Tensor] = partial(lens, self._logits) if lens else self._logits
        if once and self.replays and getattr(lens, "replayable", lens is None):
            return self.replays.run(lens, compute, x)
        return compute(x)

    def _logits(self, x: Tensor) -> Tensor:
        reading = self.subject.reading
        if not reading.probabilities:
            return self.scores(x)
        seen = BeforeSquashing()
        with seen:
            scores = self.scores(x)
        return seen.logits(reading.logits(scores), one_output=reading.threshold is not None)


class Engines:
    """A run's engines. Each tuned one is built on first use and checked on `sample`."""

    def __init__(self, subject: Subject, sample: Tensor) -> None:
        self.own = Engine(subject, subject.module)
        self._subject, self._sample = subject, sample[: min(2, subject.chunker.size)]
        self._tuned: dict[bool, Engine] = {}

    def tuned(self, approximate: bool) -> Engine:
        on_gpu = self._subject.device.type == "cuda"
        approximate = approximate and on_gpu
        if approximate not in self._tuned:
            # Tuning draws from its own stream, so it does not matter which shard asks first.
            with seeds.forked(self._subject.device, "tuning"):
                engine = self._reduced() if approximate else self._exact()
            if on_gpu and engine is not self.own and not self._subject.random:
                engine.replays = Replays(self._subject, capture_cuda)
            self._tuned[approximate] = engine
        return self._tuned[approximate]

    def _exact(self) -> Engine:
        subject = self._subject
        convolutions = [m for m in subject.module.modules() if isinstance(m, nn.Conv2d)]
        if self._sample.ndim != 4 or not convolutions:
            return self.own
        wide = sum(conv.in_channels >= WIDE_CHANNELS for conv in convolutions)
        channels_last = (
            wide >= WIDE_LAYERS and len(self._sample) > 1
        ) or subject.device.type == "cuda"
        before = plain_state(subject.module)
        expected = self._sample_scores(self.own)
        # A model that takes note of its calls, as one that counts them does, must see them all.
        if plain_state(subject.module) != before:
            return self.own
        attempts = (True, channels_last), (True, False), (False, channels_last)
        for attempt in dict.fromkeys(attempts):
            # A model that cannot be copied, or that a change upsets, is searched as it is.
            with suppress(Exception):
                engine, changes = self._changed(*attempt)
                if changes and subject.agrees(expected, self._sample_scores(engine), slack=1):
                    subject.findings.note("tuned", f"searched on a copy with {', '.join(changes)}")
                    return engine
        return self.own

    def _changed(self, fold: bool, channels_last: bool) -> tuple[Engine, list[str]]:
        engine = Engine(self._subject, private_copy(self._subject.module), channels_last)
        changes = []
        if fold and fold_batch_norms(engine.module, partial(self._sample_scores, engine)):
            changes.append("batch norm folded")
        if channels_last:
            to_channels_last(engine.module)
            changes.append("channels last")
        elif len(self._sample) == 1 and unfold_convolutions(engine.module):
            changes.append("convolutions for single images")
        elif not self._subject.random and phase_convolutions(engine.module):
            changes.append("a faster first layer")
        return engine, changes

    def _reduced(self) -> Engine:
        subject, exact = self._subject, self.tuned(approximate=False)
        if subject.dtype == torch.float32:
            with suppress(Exception):
                engine = Engine(subject, exact.module, exact.channels_last, torch.float16)
                expected, found = self._sample_scores(exact), self._sample_scores(engine)
                if subject.agrees(expected, found, REDUCED_PRECISION_SLACK):
                    subject.findings.note("float16", "part of the search ran in float16")
                    return engine
        return exact

    def _sample_scores(self, engine: Engine) -> Tensor:
        with torch.no_grad(), seeds.forked(self._subject.device, "the same draws"):
            return engine.scores(self._sample)
