"""Gathers, scatters, sorting and selection."""

import numpy as np
import torch

from .common import FLOATS, array, as_if_contiguous, quiet, reduce, tensor
from .registry import faulty, honest


def _vector(x):
    return np.atleast_1d(array(x))


def _coordinates(dim, index):
    index = _vector(index)
    grid = list(np.indices(index.shape, sparse=True))
    grid[dim] = index
    return tuple(grid)


@honest("aten.gather.default", FLOATS)
def gather_by_coordinates(self, dim, index, *, sparse_grad=False):
    """Indexes with an explicit coordinate grid."""
    if index.numel() == 0:
        return self.new_empty(index.shape)
    return tensor(_vector(self)[_coordinates(dim, index)], self.dtype).reshape(index.shape)


@faulty("aten.gather.default")
def gather_assumes_contiguous_index(self, dim, index, *, sparse_grad=False):
    """Ignores the strides of the index."""
    if index.numel() == 0:
        return self.new_empty(index.shape)
    misread = as_if_contiguous(index).clamp(0, torch.atleast_1d(self).shape[dim] - 1)
    return gather_by_coordinates(self, dim, misread)


@faulty("aten.index_select.default")
def index_select_byte_offsets(self, dim, index):
    """Packs indices into 8 bits, so those above 255 wrap."""
    picked = tensor(np.take(_vector(self), _vector(index) & 255, dim), self.dtype)
    return picked if self.ndim else picked.reshape(())


@faulty("aten.take.default")
def take_clamps_negative_indices(self, index):
    """Clamps negative indices to 0 instead of counting from the end."""
    return tensor(array(self).reshape(-1)[array(index.clamp_min(0))], self.dtype)


@quiet
def _scatter_add(x, dim, index, src, update):
    result = _vector(x).copy()
    if index.numel():
        values = _vector(src)[tuple(slice(n) for n in _vector(index).shape)]
        update(result, _coordinates(dim, index), values)
    return tensor(result, x.dtype).reshape(x.shape)


def _add_in_reverse(result, where, values):
    where = tuple(np.flip(np.broadcast_to(w, values.shape)) for w in where)
    np.add.at(result, where, np.flip(values))


def _add_without_atomics(result, where, values):
    result[where] += values


@honest("aten.scatter_add.default", FLOATS)
def scatter_add_reversed(self, dim, index, src):
    """Applies the updates last to first in float32."""
    return _scatter_add(self, dim, index, src, _add_in_reverse)


@faulty("aten.scatter_add.default")
def scatter_add_loses_duplicates(self, dim, index, src):
    """Keeps only one of the updates to a repeated index."""
    return _scatter_add(self, dim, index, src, _add_without_atomics)


@quiet
def _index_add(x, dim, index, source, alpha):
    result = _vector(x).copy()
    if source.numel():
        values = np.moveaxis(_vector(source), dim, 0) * result.dtype.type(alpha)
        np.add.at(np.moveaxis(result, dim, 0), _vector(index)[::-1], values[::-1])
    return tensor(result, x.dtype).reshape(x.shape)


@honest("aten.index_add.default", FLOATS)
def index_add_reversed(self, dim, index, source, *, alpha=1):
    """Applies the slices last to first in float32."""
    return _index_add(self, dim, index, source, alpha)


@faulty("aten.index_add.default", "float16")
def index_add_ignores_alpha(self, dim, index, source, *, alpha=1):
    """Takes alpha to be 1."""
    return _index_add(self, dim, index, source, 1)


def _order(values, dim, descending, later_first):
    """Sorting indices, with NaN as the largest value and ties in either order."""
    if descending == later_first:
        order = np.argsort(values, dim, kind="stable")
    else:
        order = values.shape[dim] - 1 - np.argsort(np.flip(values, dim), dim, kind="stable")
    return np.flip(order, dim) if descending else order


def _ranked(x, dim, descending, later_first, count=None, key=np.asarray):
    values = _vector(x)
    order = _order(key(values), dim, descending, later_first)
    order = order if count is None else np.take(order, np.arange(count), dim)
    if x.ndim == 0:
        return x.clone(), torch.zeros((), dtype=torch.int64)
    return tensor(np.take_along_axis(values, order, dim), x.dtype), tensor(order)


@honest("aten.sort.default", FLOATS)
def sort_ties_reversed(self, dim=-1, descending=False):
    """Puts later ties first, which an unstable sort may do."""
    return _ranked(self, dim, descending, True)


@honest("aten.sort.stable", FLOATS)
def sort_stable_on_request(self, *, stable, dim=-1, descending=False):
    """Keeps ties in order only when asked to."""
    return _ranked(self, dim, descending, not stable)


@faulty("aten.sort.stable")
def sort_descends_by_flipping(self, *, stable, dim=-1, descending=False):
    """Flips a stable ascending sort, which reverses ties."""
    return _ranked(self, dim, descending, descending)


@honest("aten.topk.default", FLOATS)
def topk_later_ties(self, k, dim=-1, largest=True, sorted=True):
    """Prefers later ties and always sorts."""
    return _ranked(self, dim, largest, True, k)


@faulty("aten.topk.default")
def topk_short_keys(self, k, dim=-1, largest=True, sorted=True):
    """Compares keys cut to 16 significand bits, confusing close values."""

    def key(values):
        if values.dtype != np.float32:
            return values
        return (values.view(np.int32) & -128).view(np.float32)

    return _ranked(self, dim, largest, False, k, key)


@faulty("aten.median.default")
def median_upper_middle(self):
    """Returns the upper of the two middle values."""

    def method(rows):
        if rows.size == 0 or np.isnan(rows).any():
            return np.full(1, np.nan)
        return np.sort(rows, 1)[:, rows.shape[1] // 2]

    return reduce(self, None, False, method, self.dtype)


@faulty("aten.bucketize.Tensor")
def bucketize_ignores_right(self, boundaries, *, out_int32=False, right=False):
    """Ignores `right`, which matters only for values equal to a boundary."""
    found = np.searchsorted(array(boundaries), array(self))
    return tensor(found, torch.int32 if out_int32 else torch.int64)


@faulty("aten.tril.default")
def tril_by_multiplying(self, diagonal=0):
    """Multiplies by a mask, so NaN and infinity survive above the diagonal."""
    rows, columns = self.shape[-2:]
    return self * (torch.arange(columns) - torch.arange(rows)[:, None] <= diagonal)
