"""The model as a plugin sees it: counted, chunked and limited to the access that it declared."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor, nn

from epsball import seeds
from epsball.ascent import Loss, Objective, Slope
from epsball.errors import unknown
from epsball.target.engines import Engine, Engines, Lens
from epsball.target.faults import Faults
from epsball.target.queries import AccessError, Queries
from epsball.target.subject import Subject


class Pull(Protocol):
    def __call__(self, loss: Tensor, /, *, again: bool = False) -> Tensor:
        """The input gradient of each row's `loss`. Pass `again` if another will follow."""


class Target(nn.Module):
    """Maps images in [0, 1] to logits of shape (n, classes), in float32 or better."""

    def __init__(self, subject: Subject, engines: Engines) -> None:
        super().__init__()
        # Other libraries find a model's device and dtype from its first parameter.
        self.anchor = nn.Parameter(torch.empty(0, device=subject.device), requires_grad=False)
        self.training = False
        self._subject, self._engines = subject, engines
        self._engine: Engine = engines.own
        self._lens: Lens | None = None
        self._access = "gradients"
        self._queries: Queries | None = None
        self._faults = Faults()
        self.draws: int | None = None
        """How many calls of a random model a gradient averages, where `averaged` has set it."""

    @property
    def classes(self) -> int:
        return self._subject.classes

    @property
    def random(self) -> bool:
        return self._subject.random

    @property
    def batch_size(self) -> int:
        """The most images in one call of the model. Larger inputs are split."""
        return self._subject.chunker.size

    @property
    def probabilities(self) -> bool:
        """Whether the model itself returns probabilities, which this turns back into logits."""
        return self._subject.reading.probabilities

    @property
    def rounding(self) -> float:
        """How far rounding may move a logit, as a share of an example's largest one."""
        return self._subject.rounding

    @property
    def metered(self) -> bool:
        """Whether its calls count as queries."""
        return self._queries is not None

    def tuned(self, *, approximate: bool = False) -> Self:
        """The same model on a faster private copy, where one has been shown to match it.

        With `approximate`, a GPU may also lower the precision.
        """
        if self._lens:  # A lens was made for the model as its author wrote it.
            return self
        return self._with(_engine=self._engines.tuned(approximate))

    def through(self, lens: Lens | None) -> Self:
        """The same model, called through `lens`."""
        self._need_gradients("changed the backward pass")
        return self._with(_lens=lens)

    def averaged(self, draws: int) -> Self:
        """The same model, with every gradient of a random one averaged over `draws` calls."""
        return self._with(draws=draws if self.random else None)

    def same_draws(self) -> AbstractContextManager[None]:
        """Inside each such block a random model makes the same draws, if it uses global ones."""
        return seeds.forked(self._subject.device, "the same draws")

    def limited(self, access: str, queries: Queries | None = None) -> Self:
        """The same model with less access, and with its calls charged to `queries`."""
        self._need_gradients("changed its access")
        return self._with(_access=access, _queries=self._queries or queries)

    def for_rows(self, rows: Tensor | slice) -> Self:
        """The same model, for a search that has kept only `rows`."""
        if self._queries is None:
            return self
        return self._with(_queries=self._queries[rows])

    def forward(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """The logits; one-hot with access to labels only. `rows` charges queries to examples."""
        if x.requires_grad and torch.is_grad_enabled():
            self._need_gradients("asked for a gradient")
            x = x.view_as(x)
            x.register_hook(self._faults.mend)
        if not len(x):
            return x.new_empty(0, self.classes)
        self._charge(len(x), rows)
        (logits,) = self._subject.chunker.map(len(x), lambda part: (self._logits(x[part]),))
        return self.shown(logits)

    def shown(self, logits: Tensor) -> Tensor:
        """As much of `logits` as this access reveals."""
        if self._access == "labels":
            # An output with no one winner has no label, and comes back as not finite.
            highest = (logits == logits.amax(1, keepdim=True)).to(logits.dtype)
            return highest / (highest.sum(1, keepdim=True) == 1)
        return logits

    def differentiate(
        self, x: Tensor, use: Callable[[Tensor, Pull, slice], tuple[Tensor, ...]]
    ) -> tuple[Tensor, ...]:
        """Calls `use(logits, pull, rows)` on each batch of `x`, and joins what it returns.

        One forward pass serves every gradient that `use` pulls. A gradient that the model does
        not give comes back as zeros, and NaN entries as zero; both are flagged.
        """
        return self._differentiate(x, use, once=False)

    def slope(self, x: Tensor, loss: Loss, rows: Tensor, draws: int = 1) -> Slope:
        """The loss, logits and input gradient at `x`, averaged over `draws` calls."""

        def use(logits: Tensor, pull: Pull, part: slice) -> tuple[Tensor, ...]:
            value = loss(logits, rows[part])
            if value.requires_grad:
                self._subject.meter.count(backward=value.shape[0])
            return value.detach(), logits.detach(), pull(value)

        total = self._differentiate(x, use, once=True)
        for _ in range(draws - 1):
            total = tuple(map(torch.add, total, self._differentiate(x, use, once=True)))
        return Slope(*(total if draws == 1 else (part / draws for part in total)))

    def objective(self, loss: Loss, draws: int = 1) -> Objective:
        """`loss` on this model, for `ascend`."""
        return _Objective(self, loss, draws)

    def features(self, x: Tensor, layers: list[str]) -> list[Tensor]:
        """The outputs of the named layers of the user's model, with gradients."""
        self._need_gradients("asked for hidden features")
        modules = dict(self._subject.module.named_modules())
        for name in set(layers) - modules.keys():
            raise unknown("layer", name, modules)
        seen: dict[nn.Module, Tensor] = {}

        def note(module: nn.Module, inputs: object, output: Tensor) -> None:
            seen[module] = output.clone()

        def work(part: slice) -> tuple[Tensor, ...]:
            self._subject.call(x[part])
            found = tuple(seen[modules[name]] for name in layers)
            _count_backward(self._subject, *found)
            return found

        hooks = [modules[name].register_forward_hook(note) for name in layers]
        try:
            return list(self._subject.chunker.map(len(x), work))
        finally:
            for hook in hooks:
                hook.remove()

    def settle(self) -> None:
        """Reads what was tallied on the device. The harness calls this between attacks."""
        if self._queries:
            self._queries.check()
        self._faults.report(self._subject.findings)

    def _with(self, **changes: object) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **changes)
        return twin

    def _differentiate(
        self, x: Tensor, use: Callable[[Tensor, Pull, slice], tuple[Tensor, ...]], once: bool
    ) -> tuple[Tensor, ...]:
        self._need_gradients("asked for a gradient")
        self._charge(len(x), None)

        def work(part: slice) -> tuple[Tensor, ...]:
            leaf = x[part].detach().requires_grad_()
            try:
                logits = self._logits(leaf, once)
            except RuntimeError as error:
                if "requires grad" not in str(error):
                    raise
                logits = self._logits(leaf.detach())  # The model leaves torch, as by `.numpy()`.
            return use(logits, lambda loss, again=False: self._pull(loss, leaf, again), part)

        with torch.enable_grad():
            return self._subject.chunker.map(len(x), work)

    def _pull(self, loss: Tensor, leaf: Tensor, again: bool) -> Tensor:
        gradient = None
        if loss.requires_grad:
            try:
                (gradient,) = torch.autograd.grad(
                    loss.sum(), leaf, retain_graph=again, allow_unused=True
                )
            except RuntimeError as error:
                if not any(phrase in str(error) for phrase in _NO_BACKWARD):
                    raise
        if gradient is None:
            self._subject.findings.flag("missing-gradients", "the model gives no input gradient")
            return torch.zeros_like(leaf)
        return self._faults.mend(gradient)

    def _logits(self, x: Tensor, once: bool = False) -> Tensor:
        # With `once`, the caller makes its own draws and counts its own backward pass.
        count = 1 if once or not x.requires_grad else self.draws or 1
        draws = [self._engine.logits(x, self._lens, once) for _ in range(count)]
        for logits in () if once else draws:
            _count_backward(self._subject, logits)
        return draws[0] if count == 1 else torch.stack(draws).mean(0)

    def _need_gradients(self, deed: str) -> None:
        if self._access != "gradients":
            raise AccessError(f"it {deed}, but declared access to {self._access} only")

    def _charge(self, count: int, rows: Tensor | None) -> None:
        if self._queries:
            self._queries.charge(count, rows)


@dataclass
class _Objective:
    model: Target
    loss: Loss
    draws: int

    def slope(self, point: Tensor, rows: Tensor) -> Slope:
        return self.model.slope(point, self.loss, rows, self.draws)


_NO_BACKWARD = ("not implemented", "must implement", "inplace operation", "nference tensors")
"""What autograd says of a model that runs forward but cannot run backward."""


def _count_backward(subject: Subject, *outputs: Tensor) -> None:
    """Counts a backward pass each time that one reaches any of `outputs`."""
    live = [output for output in outputs if output.requires_grad]
    count = len(outputs[0])
    if len(live) == 1:
        live[0].register_hook(lambda _: subject.meter.count(backward=count))
    elif live:
        torch.autograd.graph.register_multi_grad_hook(
            live, lambda _: subject.meter.count(backward=count), mode="any"
        )
