"""Speedups on a real GPU, which must be otherwise idle. `make gpu-check` runs these."""

import pytest

from .kernels import JOINS, NEEDS_A_DEVICE, PLAIN, SIDE_STREAM, TRITON, WAITS, judge

pytestmark = NEEDS_A_DEVICE


def timed(text, server, **given):
    record = judge(text, server, no_timing=False, processes=1, **given)
    assert record.verdict == "pass" and record.speedup, (record.reason, record.notes)
    return record


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_a_kernel_is_timed_with_the_gpus_clocks_recorded(server, cache):
    assert [bool(state.core_mhz) for state in timed(PLAIN, server, cache=cache).gpu] == [True] * 2


def test_work_on_a_side_stream_is_inside_the_clock(server):
    record = timed(SIDE_STREAM.format(before=WAITS, cycles=2_000_000, after=JOINS), server)
    assert record.timings[0].candidate_seconds > 0.5e-3


def test_triton_compiles_and_launches_outside_the_clock(server):
    assert 0.8 < timed(TRITON, server).speedup.value < 1.25
