"""What a reference writes is checked, in any container, and the caller's data is left alone."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from kerneljudge import InputError, assert_conforms
from kerneljudge.numerics.nested import leaves, map_leaves
from kerneljudge.numerics.tensors import deep_copy


@dataclass(frozen=True)
class Frozen:
    keys: torch.Tensor


class Cache:
    def __init__(self, keys):
        self.keys, self.length = keys, 0


def message(*args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assert_conforms(*args, **kwargs)
    return str(caught.value)


@pytest.mark.parametrize("container", [Frozen, Cache])
def test_a_cache_is_checked_and_the_callers_is_left_alone(container):
    def reference(cache, x):
        cache.keys[2] = x * 0.3
        return x

    def sevens(cache, x):
        cache.keys.fill_(7)
        return x

    args = container(torch.zeros(4, 8)), torch.randn(8)
    assert_conforms(reference, reference, args)
    assert "cache.keys: " in message(sevens, reference, args)
    assert "cache.keys: " in message(lambda cache, x: x, reference, args)
    assert "keys=T([4, 8], f32)" in message(sevens, reference, args)
    assert not args[0].keys.any()


def test_numbers_and_new_tensors_in_a_container_are_checked():
    def reference(cache, step=1):
        cache.length += step

    def appends(parts, scale=1.0):
        parts.append(parts[0] * scale)

    cache, parts = Cache(torch.zeros(2)), [torch.ones(3)]
    assert_conforms(reference, reference, (cache,))
    assert "length" in message(lambda cache: reference(cache, 2), reference, (cache,))
    assert_conforms(appends, appends, (parts,))
    assert "past their error budget" in message(lambda p: appends(p, 2.0), appends, (parts,))
    assert (cache.length, len(parts)) == (0, 1)


def test_a_numpy_output_buffer_is_checked():
    def reference(x, out):
        np.exp(x, out=out)

    def candidate(x, out):
        out[:] = np.exp2(x * np.float32(np.log2(np.e)))

    args = np.linspace(-1, 1, 100, dtype="f4"), np.full(100, np.nan, "f4")
    assert assert_conforms(candidate, reference, args).labels == ()
    assert "out: " in message(lambda x, out: out.fill(7), reference, args)
    assert "not its to write" in message(lambda x, out: reference(x, x), reference, args)
    assert np.isnan(args[1]).all()


def test_an_output_buffer_may_hold_junk():
    def reference(x, out):
        torch.sum(x, 1, out=out)

    args = torch.randn(8, 64), torch.full((8,), torch.nan)
    assert_conforms(lambda x, out: reference(x.flip(1), out), reference, args)
    assert "got nan" in message(lambda x, out: reference(x[:7], out[:7]), reference, args)


@pytest.mark.parametrize("scratch", [["work"], "work", [1], 1, ["work.keys"]])
def test_scratch_is_free_for_either_side(scratch):
    def reference(x, work):
        return work.keys.copy_(x).sum()

    def candidate(x, work):
        work.keys.fill_(7)
        return x.sum()

    args = torch.randn(8), Frozen(torch.zeros(8))
    assert assert_conforms(candidate, reference, args, scratch=scratch)
    assert assert_conforms(candidate, lambda x, work: x.sum(), args, scratch=scratch)


@pytest.mark.parametrize("scratch", [["wrok"], [2]])
def test_scratch_that_names_nothing_is_refused(scratch):
    with pytest.raises(InputError, match=r"not among the reference's arguments \(x, work\)"):
        assert_conforms(torch.add, lambda x, work: x + work, [torch.ones(2)] * 2, scratch=scratch)


@pytest.mark.parametrize("size", [12, 96, 384, 20_000])
def test_memory_that_is_left_unwritten_never_holds_an_earlier_answer(size):
    def doubled(x, count):
        result = torch.empty_like(x)
        torch.mul(x[:count], 2, out=result[:count])
        return result

    for _ in range(10):
        x = torch.randn(size)
        assert_conforms(lambda x: doubled(x, size), lambda x: 2 * x, x)
        with pytest.raises(AssertionError):
            assert_conforms(lambda x: doubled(x, size * 2 // 3), lambda x: 2 * x, x)


def test_gradients_that_were_not_checked_are_said():
    x = torch.randn(8, requires_grad=True)
    report = assert_conforms(torch.sin, torch.sin, x)
    assert report.labels == ("forward only",)
    assert "Gradients are not checked" in str(report)
    assert assert_conforms(torch.sin, torch.sin, x.detach()).notes == ()


def test_a_modules_buffers_are_checked_where_both_sides_have_them():
    reference, x = nn.BatchNorm1d(4), torch.randn(16, 4)
    assert assert_conforms(nn.BatchNorm1d(4), reference, x).notes == ()
    assert "running_mean" in message(nn.BatchNorm1d(4, momentum=0.2), reference, x)
    report = assert_conforms(lambda x: nn.BatchNorm1d(4, momentum=0.2)(x), reference, x)
    assert "writes to state outside its arguments" in str(report)
    assert not reference.running_mean.any()


@pytest.mark.parametrize("nest", [lambda out: (out,), lambda out: [out], lambda out: {"out": out}])
def test_an_operators_result_is_not_wrapped(nest):
    text = message(lambda x: nest(x.relu()), torch.ops.aten.relu.default, torch.randn(4))
    assert "due a tensor" in text


def test_copies_of_arrays_keep_strides_and_shared_memory():
    whole = np.arange(24, dtype="f4").reshape(4, 6)
    first, second = deep_copy((whole[::-1, ::2], whole.T))
    first[0, 0] = -1
    assert (first.strides, second[0, 3], whole[3, 0]) == ((-24, 8), -1, 18)


def test_mapping_leaves_visits_what_leaves_lists():
    looped = Cache(torch.ones(1))
    looped.itself = looped
    value = [Frozen(torch.ones(1)), {"cache": Cache(np.ones(1))}, torch.ones(2).topk(1), looped]
    visited = []
    rebuilt = map_leaves(lambda leaf: visited.append(leaf) or leaf, value)
    assert list(map(id, visited)) == list(map(id, leaves(value)))
    assert len(visited) == 6
    assert list(map(type, rebuilt)) == list(map(type, value))
