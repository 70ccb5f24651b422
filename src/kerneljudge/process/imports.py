"""Importing PyTorch into a process of our own, out of the garbage collector's way."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_frozen(name: str) -> ModuleType:
    """No collection walks what the import makes: not during it, not later, and not at exit.

    A collection in a forked process would also copy every page that it touches.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
