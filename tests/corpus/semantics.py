"""In-place operators, out= overloads, views and copies."""

import torch

from .common import FLOATS, as_if_contiguous, binary, through_numpy
from .elementwise import add_unfused, sigmoid_two_sided
from .registry import faulty, honest


def _copy(x):
    return torch.empty_like(x).copy_(x)


@honest("aten.add_.Tensor", FLOATS)
def add_inplace_writes_back(self, other, *, alpha=1):
    """Computes out of place and copies into the first operand."""
    return self.copy_(add_unfused(self, other, alpha=alpha))


@faulty("aten.add_.Tensor")
def add_inplace_never_writes(self, other, *, alpha=1):
    """Returns the right values in a new tensor."""
    return add_unfused(self, other, alpha=alpha).to(self.dtype)


@faulty("aten.mul_.Tensor")
def mul_inplace_writes_temporary(self, other):
    """Writes to self.contiguous(), which is a copy for strided tensors."""
    self.contiguous().copy_(binary(self, other, through_numpy(lambda a, b: a * b)))
    return self


@faulty("aten.sigmoid_.default", "float16")
def sigmoid_inplace_returns_copy(self):
    """Updates the input but returns another tensor."""
    return _copy(self.copy_(sigmoid_two_sided(self)))


@faulty("aten.fill_.Scalar")
def fill_ignores_strides(self, value):
    """Fills consecutive memory, missing a strided view and overwriting its gaps."""
    as_if_contiguous(self).copy_(torch.full((), value, dtype=self.dtype))
    return self


def _sized(out, result):
    return out if out.shape == result.shape else out.resize_(result.shape)


@honest("aten.add.out", FLOATS)
def add_out_resizes(self, other, *, alpha=1, out):
    """Resizes `out` if it must and copies the result into it."""
    result = add_unfused(self, other, alpha=alpha)
    return _sized(out, result).copy_(result)


@faulty("aten.add.out")
def add_out_accumulates(self, other, *, alpha=1, out):
    """Adds into `out`, assuming that it holds zeros."""
    result = add_unfused(self, other, alpha=alpha)
    if out.shape == result.shape:
        result = add_unfused(out, result)
    return _sized(out, result).copy_(result)


def _transposed(x, first, second):
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


@honest("aten.transpose.int", FLOATS)
def transpose_by_permuting(self, dim0, dim1):
    """Returns a permuted view."""
    return _transposed(self, dim0, dim1)


@faulty("aten.transpose.int")
def transpose_copies(self, dim0, dim1):
    """Returns a copy where a view is due."""
    return _copy(_transposed(self, dim0, dim1))


@faulty("aten.select.int")
def select_forgets_storage_offset(self, dim, index):
    """Builds the view from the start of the storage."""
    dim %= self.ndim
    kept = [d for d in range(self.ndim) if d != dim]
    offset = index % self.shape[dim] * self.stride(dim)
    return self.as_strided([self.shape[d] for d in kept], [self.stride(d) for d in kept], offset)


@honest("aten.clone.default", FLOATS)
def clone_by_copying(self, *, memory_format=None):
    """Allocates in the requested format and copies."""
    return torch.empty_like(self, memory_format=memory_format).copy_(self)


@faulty("aten.clone.default")
def clone_aliases_contiguous_input(self, *, memory_format=None):
    """Skips the copy when the input is already contiguous."""
    return self.detach() if self.is_contiguous() else clone_by_copying(self)


@faulty("aten.abs.default")
def abs_returns_non_negative_input(self):
    """Returns the input itself when no element is negative."""
    negative = self.signbit()
    return torch.where(negative, -self, self) if negative.any() else self


@faulty("aten.sub.Tensor")
def sub_scales_operand_in_place(self, other, *, alpha=1):
    """Multiplies the second operand by alpha in place."""
    result = add_unfused(self, other, alpha=-alpha)
    if alpha != 1 and torch.is_tensor(other) and 0 not in other.stride():
        other.copy_(other * alpha)
    return result


@faulty("aten.sqrt.default", "bfloat16")
def sqrt_returns_float32(self):
    """Does not convert the float32 result back."""
    return through_numpy(lambda x: x**0.5)(self.float())
