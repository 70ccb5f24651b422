"""The CUDA path's logic, against a fake of torch.cuda."""

from types import SimpleNamespace

import pytest
import torch

from kerneljudge.core.records import GpuState, Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.errors import JudgeError
from kerneljudge.judge import gpus
from kerneljudge.judge.executors import judges_devices
from kerneljudge.worker.devices import open_device


class FakeCuda:
    """Work that is queued takes its time only when the device is waited for."""

    def __init__(self):
        self.now, self.queued, self.poisoned, self.flushes = 0.0, 0.0, False, []

    def synchronize(self, device=None):
        if self.poisoned:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        self.now, self.queued = self.now + self.queued, 0.0

    def queue(self, milliseconds):
        self.queued += milliseconds

    def event(self, enable_timing):
        event = SimpleNamespace(elapsed_time=lambda end: end.at - event.at)
        event.record = lambda: setattr(event, "at", self.now)
        return event

    def zeros(self, size, **options):
        return SimpleNamespace(add_=lambda _: (self.flushes.append(size), self.queue(50)))


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    functions = {
        "synchronize": fake.synchronize,
        "Event": fake.event,
        "device_count": lambda: 3,
        "is_initialized": lambda: True,
        "get_device_properties": lambda _: SimpleNamespace(L2_cache_size=1000),
        "device": lambda index: torch.no_grad(),
    } | dict.fromkeys(("set_device", "init", "empty_cache"), lambda *_: None)
    for name, function in functions.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch, "zeros", fake.zeros)
    return fake


@pytest.mark.parametrize(("cache", "flushes"), [(None, [2000]), ("cold", [2000]), ("warm", [])])
def test_the_clock_holds_all_queued_work_and_not_the_flush(cuda, cache, flushes):
    arm = open_device("cuda:1", cache).arm(lambda: cuda.queue(3))
    assert arm(1) == 0.003
    assert cuda.flushes == flushes


def test_a_poisoned_context_is_noticed_on_both_sides(cuda):
    device = open_device("cuda", None)
    assert not device.is_poisoned()
    with pytest.raises(JudgeError, match="CUDA context"), gpus.on_device("cuda:0"):
        cuda.poisoned = True
    assert device.is_poisoned()


@pytest.mark.parametrize(
    ("device", "jobs", "places"),
    [
        ("cuda", None, ["cuda:0", "cuda:1", "cuda:2"]),
        ("cuda", 2, ["cuda:0", "cuda:1"]),
        ("cuda:2", 8, ["cuda:2"]),
    ],
)
def test_each_gpu_has_one_judge(cuda, device, jobs, places):
    tasks = [Task(TaskKey("aten.relu.default", "float32", n), None) for n in range(9)]
    assert judges_devices(tasks, Settings(device=device, jobs=jobs)) == places


def test_clocks_and_throttling_are_read():
    idle = gpus.parse_state("NVIDIA H100 80GB HBM3, 345, 2619, [N/A], 0x0000000000000001\n")
    hot = gpus.parse_state("NVIDIA H100 80GB HBM3, 1410, 2619, 87, 0x0000000000000024\n")
    assert idle == GpuState("NVIDIA H100 80GB HBM3", 345, 2619, None, [])
    assert gpus.throttling([idle]) is None
    assert "(power cap, thermal slowdown), at 345 to 1410 MHz" in gpus.throttling([idle, hot])
    assert gpus.parse_state("No devices were found") is None
