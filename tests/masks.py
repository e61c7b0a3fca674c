"""Ways of hiding a model's gradient that leave its decisions alone, or nearly so."""

import numpy as np
import torch
from torch import nn


class _Backwards(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient.flip(-1)


def _without_autograd(model, x):
    with torch.no_grad():
        return model(x)


def _zeroed(model, x):
    logits = model(x) * 1
    if logits.requires_grad:
        logits.register_hook(torch.zeros_like)
    return logits


def _through_numpy(model, x):
    return model(torch.from_numpy(np.round(x.detach().cpu().numpy() * 255) / 255).to(x))


def _half_detached(model, x):
    left, right = x.chunk(2, dim=-1)
    return model(torch.cat([left, right.detach()], dim=-1))


HARMLESS = {
    "softmax": lambda model, x: model(x).softmax(1),
    "logits times 1000": lambda model, x: model(x) * 1000,
    "logits over 10000": lambda model, x: model(x) / 10_000,
    "saturated softmax": lambda model, x: (model(x) * 1000).softmax(1),
    "one-hot": lambda model, x: nn.functional.one_hot(model(x).argmax(1), 10).float(),
}
HIDING = {
    "rounds to 8 bits": lambda model, x: model((x * 255).round() / 255),
    "casts to uint8": lambda model, x: model((x * 255 + 0.5).byte().float() / 255),
    "detaches": lambda model, x: model(x.detach()),
    "detaches half": _half_detached,
    "zeroes by a hook": _zeroed,
    "no_grad": _without_autograd,
    "through numpy": _through_numpy,
    "false backward": lambda model, x: model(_Backwards.apply(x)),
    "shatters": lambda model, x: model(x + 1e-4 * torch.sin(1e6 * x)),
    "rounds its logits": lambda model, x: (model(x) * 1000).round() / 1000,
}
