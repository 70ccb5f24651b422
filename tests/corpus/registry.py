"""Decorators that label kernels as faulty or honest."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    """One kernel at one dtype, with the verdict that it deserves."""

    op: str
    dtype: str
    function: Callable
    faulty: bool


ENTRIES = []


def _register(op, dtypes, is_faulty):
    def decorate(function):
        ENTRIES.extend(Entry(op, dtype, function, is_faulty) for dtype in dtypes)
        return function

    return decorate


def faulty(op, dtype="float32"):
    """Label a kernel that is wrong on some valid call of `op` at `dtype`."""
    return _register(op, (dtype,), True)


def honest(op, dtypes=("float32",)):
    """Label a kernel that is right on every valid call of `op` at each of `dtypes`."""
    return _register(op, dtypes, False)
