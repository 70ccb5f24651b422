"""Model-labelled faulty and honest kernels, written without sight of the checker."""

from . import (
    convolution,
    elementwise,
    indexing,
    linalg,
    losses,
    normalisation,
    products,
    reductions,
    sampling,
    semantics,
)
from .registry import ENTRIES, Entry

__all__ = [
    "ENTRIES",
    "Entry",
    "convolution",
    "elementwise",
    "indexing",
    "linalg",
    "losses",
    "normalisation",
    "products",
    "reductions",
    "sampling",
    "semantics",
]
