"""A plain function as a model, whether it takes tensors or numpy arrays."""

import inspect
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from epsball.errors import EpsballError, brief
from epsball.target.meter import out_of_memory
from epsball.target.probe import TryAgain


class FunctionModel(nn.Module):
    """The modules that the function closes over are frozen and hashed too."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        super().__init__()
        self.function = function
        held = [getattr(function, "__self__", None), *getattr(function, "args", ())]
        if inspect.isfunction(function):
            variables = inspect.getclosurevars(function)
            held += [*variables.nonlocals.values(), *variables.globals.values()]
        self.held = nn.ModuleList(thing for thing in held if isinstance(thing, nn.Module))
        self._arrays, self._settled = False, False
        self._refusal = ""

    def forward(self, x: Tensor) -> object:
        try:
            output = self.function(x.detach().cpu().numpy() if self._arrays else x)
        except Exception as error:
            if self._settled or out_of_memory(error):
                raise
            if self._arrays:
                raise EpsballError(
                    f"The model failed on images of shape {tuple(x.shape[1:])}: {self._refusal}. "
                    f"As numpy arrays they gave {brief(error)}"
                ) from error
            self._arrays, self._refusal = True, brief(error)
            raise TryAgain from error
        self._settled = True
        if not _is_array(output):
            return output
        return torch.from_numpy(np.array(output)).to(x.device)

    def __deepcopy__(self, memo: object) -> "FunctionModel":
        raise TypeError("a function keeps calling the modules that it closes over")


def _is_array(output: object) -> bool:
    if isinstance(output, list) and output:
        return isinstance(output[0], Number | list | np.ndarray | np.generic)
    return isinstance(output, np.ndarray)
