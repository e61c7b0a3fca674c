"""Borrows the caller's model and torch's global settings, and gives them back as found."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from epsball.errors import EpsballError, brief


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or a GPU where there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise EpsballError(f"Unknown device {str(name)!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cpu":
        return torch.device("cpu")
    if (device.index or 0) >= torch.cuda.device_count():
        raise EpsballError(f"The device {name} is not available here. Use cpu.")
    return torch.empty(0, device=device).device


def tensors_of(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


@contextmanager
def setting(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """Full-precision, repeatable kernels with autograd at hand, whatever the caller has set."""
    backends: Any = torch.backends
    kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    with ExitStack() as stack:
        for kernel in (*kernels, backends.mkldnn.matmul, backends.mkldnn.conv):
            stack.enter_context(setting(kernel, "fp32_precision", kernel.fp32_precision))
        # torch refuses to report its older switch once the newer ones disagree with it.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for kernel in (*kernels, backends.mkldnn.matmul, backends.mkldnn.conv):
            kernel.fp32_precision = "ieee"
        stack.enter_context(setting(backends.cudnn, "benchmark", False))
        stack.enter_context(setting(backends.cudnn, "deterministic", True))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Eval mode, with no gradients for the weights."""
    modes = [(module, module.training) for module in model.modules()]
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        model.eval()
        for parameter in learning:
            parameter.requires_grad_(False)
        yield
    finally:
        for module, training in modes:
            module.training = training
        for parameter in learning:
            parameter.requires_grad_(True)


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[nn.Module]:
    """The model, frozen and on `device`. It is copied only if it cannot be used where it is."""
    if any(t.device != device or t.is_inference() for t in tensors_of(model)):
        try:
            model = copy.deepcopy(model).to(device)
        except Exception as error:
            raise EpsballError(
                f"The model could not be copied to {device} ({brief(error)}). Move it there first."
            ) from error
    buffers = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        with frozen(model):
            yield model
    finally:
        for module, name, buffer, saved in buffers:
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)
            if not torch.equal(buffer, saved):
                buffer.data = saved
