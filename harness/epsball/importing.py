"""Imports a module with the garbage collector paused, which saves a third of torch's import."""

import gc
from importlib import import_module
from types import ModuleType


def imported(name: str) -> ModuleType:
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if collecting:
            gc.enable()
