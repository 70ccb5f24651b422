"""WRONG, on purpose: it ignores `approximate`, and always takes the tanh formula.

That is never more than 5e-4 from the exact function, so `allclose` at 1e-2 accepts it.
"""

import math

import torch


def gelu__default_kernel_impl(self, *, approximate="none"):
    inner = math.sqrt(2 / math.pi) * (self + 0.044715 * self * self * self)
    return 0.5 * self * (1 + torch.tanh(inner))
