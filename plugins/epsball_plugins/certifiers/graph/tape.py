"""Records every operation that one call of a model applies to its input.

It listens beneath autograd, where modules, functions, hooks and TorchScript have all become the
same few kernels. So the record is what ran, however the model was written.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit._fuser import optimized_execution
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

ESCAPES = re.compile(
    r"numpy|tolist|(const_)?data_ptr|\w*storage|apply_|map2?_"
    r"|__(array|dlpack|reduce_ex|deepcopy|repr|format)__"
)
"""The ways of reading or writing a tensor's memory that call no kernel."""
SHAPE_ONLY = re.compile(r"(zeros|ones|full)_like|new_(zeros|ones|full)")


@dataclass(eq=False)
class Value:
    """A tensor that depends on the model's input."""

    tensor: Tensor
    shape: torch.Size
    strides: tuple[int, ...]
    stale: bool = False
    """Whether its memory has since been written through another view."""


@dataclass
class Call:
    kernel: Any
    arguments: dict[str, Any]
    """By the kernel's own names, with a `Value` in place of each tensor that is one."""
    result: Value
    layer: nn.Module | None

    @property
    def name(self) -> str:
        name: str = self.kernel.overloadpacket.__name__
        return name.removesuffix("_")


class Tape(TorchDispatchMode):
    """It never raises, since the model could swallow that. It notes an objection instead."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self.objection: tuple[str, nn.Module | None] | None = None
        self._memory: dict[int, dict[object, Value]] = {}
        self._constants: dict[int, Tensor] = {}
        self.input = self._keep(x)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def record(self, model: Callable[[Tensor], object]) -> Value | None:
        with optimized_execution(False), _Escapes(self), self:
            output = model(self.input.tensor)
        found = self._value(output)
        if not isinstance(found, Value):
            return None
        assert isinstance(output, Tensor)
        found.tensor = output  # Autograd may have given its history to another view.
        return found

    def holds(self, thing: object) -> bool:
        return isinstance(thing, Tensor) and _address(thing) in self._memory

    def object_to(self, deed: str) -> None:
        self.objection = self.objection or (deed, _running_layer())

    def __torch_dispatch__(
        self, kernel: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            parameters = kernel._schema.arguments
            given = {p.name: p.default_value for p in parameters}
            given |= dict(zip(given, args, strict=False)) | (kwargs or {})
            written = [p.name for p in parameters if p.alias_info and p.alias_info.is_write]
            traced = any(self.holds(thing) for thing in flattened(given))
            traced &= bool(written) or not SHAPE_ONLY.fullmatch(kernel.overloadpacket.__name__)
            if torch.Tag.nondeterministic_seeded in kernel.tags:
                self.object_to("draws random numbers")
            arguments = self._arguments(given, written) if traced else {}
            for target in flattened({name: given[name] for name in written}):
                self._overwrite(target)
            result = kernel(*args, **(kwargs or {}))
            if traced:
                self._note(kernel, arguments, result)
            return result

    def _arguments(self, given: dict[str, Any], written: list[str]) -> dict[str, Any]:
        arguments = {name: self._value(thing) for name, thing in given.items()}
        for name in written:
            if isinstance(arguments[name], Tensor):
                if arguments[name].requires_grad:
                    self.object_to("overwrites a tensor that is being learnt")
                arguments[name] = arguments[name].clone()
        constants = (thing for thing in flattened(arguments) if isinstance(thing, Tensor))
        self._constants |= {_address(tensor): tensor for tensor in constants}
        return arguments

    def _note(self, kernel: Any, arguments: dict[str, Any], result: object) -> None:
        first = result[0] if isinstance(result, tuple) else result
        if isinstance(first, Tensor) and first.numel() and _address(first):
            self.calls.append(Call(kernel, arguments, self._keep(first), _running_layer()))
            for other in result[1:] if isinstance(result, tuple) else ():
                if isinstance(other, Tensor) and other.numel():
                    self._keep(other)  # No call makes it, so any use of it is refused.
        elif isinstance(first, list):
            self.object_to(f"calls {kernel.overloadpacket.__name__}")
        else:
            self.object_to("reads values out of a tensor, as a branch on them does")

    def _overwrite(self, target: object) -> None:
        if isinstance(target, Tensor) and target.numel():
            if _address(target) in self._constants:
                self.object_to("overwrites a tensor that an earlier layer used")
            for value in self._memory.get(_address(target), {}).values():
                value.stale = True

    def _keep(self, tensor: Tensor) -> Value:
        """Holding the tensor keeps its memory from being used again."""
        value = Value(tensor, tensor.shape, tensor.stride())
        self._memory.setdefault(_address(tensor), {})[_layout(tensor)] = value
        return value

    def _value(self, thing: Any) -> Any:
        if isinstance(thing, list | tuple):
            return [self._value(part) for part in thing]
        if not self.holds(thing):
            return thing
        value = self._memory[_address(thing)].get(_layout(thing))
        if value is None or value.stale:
            self.object_to("uses a tensor that was changed in place through a view")
            return self.input
        return value


class _Escapes(TorchFunctionMode):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if ESCAPES.fullmatch(getattr(func, "__name__", "")) and any(map(self.tape.holds, args)):
            self.tape.object_to(f"takes values out of torch with {func.__name__}")
        return func(*args, **(kwargs or {}))


def flattened(arguments: dict[str, Any]) -> Iterator[object]:
    for thing in arguments.values():
        yield from thing if isinstance(thing, list | tuple) else (thing,)


def _address(tensor: Tensor) -> int:
    plain = tensor.layout == torch.strided and not tensor.is_meta
    return tensor.untyped_storage().data_ptr() if plain else 0


def _layout(tensor: Tensor) -> object:
    # The stride along an axis of one entry means nothing, and torch changes it freely.
    strides = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    return tensor.storage_offset(), tensor.shape, *strides, tensor.dtype


def _running_layer() -> nn.Module | None:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name in ("forward", "_call_impl"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, nn.Module):
                return owner
        frame = frame.f_back
    return None
