"""Comparing memory, byte for byte."""

import pytest
import torch

from kerneljudge.numerics.tensors import same_bytes
from kerneljudge.worker.guards.repeats import same_bits


@pytest.mark.parametrize("length", [1, 4096, 4101])
@pytest.mark.parametrize("offset", [0, 3, 8])
def test_a_change_of_any_byte_is_seen(length, offset):
    first = torch.randint(256, (length,), dtype=torch.uint8)
    second = torch.cat([first.new_zeros(offset), first])[offset:]
    assert same_bytes(first, second) and not same_bytes(first, second[:-1])
    for position in {0, length // 2, length - 1}:
        second[position] ^= 1
        assert not same_bytes(first, second)
        second[position] ^= 1


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.half, torch.float, torch.cdouble])
def test_results_are_compared_by_their_bits(dtype):
    zeros, nans = (torch.full((70, 71), value).to(dtype) for value in (0.0, torch.nan))
    assert same_bits(nans.T, nans.T.clone()) and same_bits(zeros[:0], nans[:0])
    assert not same_bits(zeros, torch.full((70, 71), -0.0).to(dtype))
