"""Device time, on a fake that queues as a GPU does."""

import pytest
import torch

from kerneljudge.inputs.fresh import FreshInputs
from kerneljudge.worker.calls import Caller
from kerneljudge.worker.devices import open_device
from kerneljudge.worker.gpu_clock import HEAD_START_SECONDS

from .fake import US


@pytest.fixture
def timed(cuda, monkeypatch):
    """The third call of a kernel, made as a worker makes it."""
    monkeypatch.setattr(torch, "zeros", cuda.zeros)

    class Inputs(FreshInputs):
        def draw(self, number, only=None):
            cuda.work_on_host(400 * US)
            cuda.launch(5 * US)
            return (), {}

    def seconds(kernel, cache=None, starts_idle=False):
        device = open_device("cuda:1", cache)
        device.starts_idle = starts_idle
        caller = Caller(kernel, Inputs(((), {}), 0), device, False)
        return [caller.call(caller.next_draw()) for _ in range(3)][-1]

    return seconds


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("launching", [0, 40 * US, 200 * US])
def test_equal_kernels_take_equally_long_however_slowly_they_launch(cuda, timed, cache, launching):
    def kernel():
        cuda.work_on_host(launching)
        cuda.launch(10 * US)

    assert timed(kernel, cache) == pytest.approx(10 * US)
    assert set(cuda.flushes) == ({256 << 20} if cache == "cold" else set())


def test_host_work_past_the_head_start_is_timed(cuda, timed):
    seconds = timed(lambda: cuda.work_on_host(5000 * US), "warm")
    assert seconds == pytest.approx(5000 * US - HEAD_START_SECONDS, abs=30 * US)


def test_host_work_after_reading_the_inputs_is_timed_whole(cuda, timed):
    def kernel():
        cuda.synchronize()
        cuda.work_on_host(100 * US)

    assert timed(kernel) >= 100 * US


@pytest.mark.parametrize("joined", [True, False])
def test_work_on_a_side_stream_is_timed(cuda, timed, joined):
    def kernel():
        cuda.wait_stream("side", "current")
        cuda.launch(150 * US, "side")
        if joined:
            cuda.wait_stream("current", "side")

    assert timed(kernel) == pytest.approx(150 * US)


def test_a_call_that_launches_nothing_still_has_a_time(timed):
    assert 0 < timed(lambda: None) < US


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("work", [20 * US, 60 * US, 200 * US])
def test_a_runtime_with_its_own_stream_is_timed_like_pytorch(cuda, timed, cache, work):
    def foreign():
        cuda.launch(work, "side")
        cuda.now = cuda.ends["side"]  # it returns once its own stream is done

    theirs = timed(foreign, cache, starts_idle=True)
    ours = timed(lambda: cuda.launch(work), cache, starts_idle=True)
    assert theirs >= work and theirs == pytest.approx(ours, abs=5 * US)
