"""Importing PyTorch into a process of our own, out of the garbage collector's way."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_frozen(name: str) -> ModuleType:
    """Import a module so that no collection ever walks what the import makes.

    That takes time, and in a forked process it also copies every page that it touches.
    """
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
