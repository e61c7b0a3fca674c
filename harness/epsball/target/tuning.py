"""Changes that make a private copy of a model faster and leave its function alone."""

import copy
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def private_copy(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).requires_grad_(False)


def plain_state(model: nn.Module) -> list[object]:
    """Changes when a call leaves a trace in the model, or in an object that it or a hook holds."""
    holders: list[object] = list(model.modules())
    for module in model.modules():
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        holders += [*vars(module).values(), *(getattr(h, "__self__", h) for h in hooks)]
    values = [value for holder in holders for value in getattr(holder, "__dict__", {}).values()]
    return [_trace(value) for value in (*values, *model.buffers())]


def _trace(value: object) -> object:
    if isinstance(value, int):
        return value
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 else None
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return len(value), [item for item in items if isinstance(item, int)]
    return None


def to_channels_last(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)


def fold_batch_norms(model: nn.Module, run: Callable[[], object]) -> int:
    """Folds each batch norm that is fed by a convolution into it, and returns how many.

    `run` calls the model once. Watching a real call finds the pairs in any `forward`, traceable or
    not. It cannot see a second use of a convolution's output, so the caller checks the logits.
    """
    pairs = _pairs(model, run)
    for norm, conv in pairs.items():
        assert norm.running_mean is not None and norm.running_var is not None
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight,
            conv.bias,
            norm.running_mean,
            norm.running_var,
            norm.eps,
            norm.weight,
            norm.bias,
        )
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if child in pairs:
                setattr(parent, name, nn.Identity())
    model.requires_grad_(False)
    return len(pairs)


def _pairs(model: nn.Module, run: Callable[[], object]) -> dict[nn.BatchNorm2d, nn.Conv2d]:
    convs = [m for m in model.modules() if type(m) is nn.Conv2d]
    norms = [m for m in model.modules() if type(m) is nn.BatchNorm2d and m.running_var is not None]
    if not norms:
        return {}
    calls: Counter[nn.Module] = Counter()
    made_by: dict[int, tuple[nn.Conv2d, Tensor]] = {}  # Holding a tensor keeps its id unique.
    pairs: dict[nn.BatchNorm2d, nn.Conv2d] = {}

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            made_by[id(output)] = module, output
        elif isinstance(module, nn.BatchNorm2d) and id(inputs[0]) in made_by:
            conv, fed = made_by[id(inputs[0])]
            if fed._version == 0:  # No in-place step came between the two.
                pairs[module] = conv

    hooks = [module.register_forward_hook(watch) for module in (*convs, *norms)]
    run()
    for hook in hooks:
        hook.remove()
    return {norm: conv for norm, conv in pairs.items() if calls[norm] == calls[conv] == 1}
