"""Import torch, Lightning and Numba faster."""

import gc
from importlib import import_module
from types import ModuleType


def import_large(name: str) -> ModuleType:
    """With the garbage collector paused. It would go over their million objects many times, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if was_enabled:
            gc.enable()
