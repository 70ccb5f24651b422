"""Where Triton's launches, autotuner and driver are taken over."""

from contextlib import AbstractContextManager, nullcontext
from types import ModuleType


def interpreted_launches(triton: ModuleType) -> AbstractContextManager[None]:
    return nullcontext()


def emulated_driver(triton: ModuleType) -> AbstractContextManager[None]:
    return nullcontext()
