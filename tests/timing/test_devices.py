import sys
from types import ModuleType, SimpleNamespace

import pytest

from kerneljudge.timing import devices


@pytest.fixture(autouse=True)
def no_libraries(monkeypatch):
    monkeypatch.setattr(devices, "_registered", {})
    for name in ("torch", "cupy", "jax"):
        monkeypatch.setitem(sys.modules, name, None)


def install(name, **members):
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members)


def test_nothing_is_imported_or_awaited_by_default():
    devices.synchronize_cuda()
    assert devices.synchronizers() == {}


def test_every_device_that_pytorch_has_used_is_awaited():
    log = []
    cuda = SimpleNamespace(
        is_initialized=lambda: bool(log),
        synchronize=log.append,
        current_device=lambda: 0,
        device_count=lambda: 3,
        memory_reserved=[0, 0, 512].__getitem__,
    )
    install("torch", cuda=cuda)
    assert devices.synchronizers() == {}
    log.append("start")
    devices.wait_for_devices()()
    assert log == ["start", 0, 2]


def test_cupy_is_awaited_if_it_has_a_device():
    log = []
    device = SimpleNamespace(synchronize=lambda: log.append("wait"))
    install("cupy", cuda=SimpleNamespace(Device=lambda: device))
    wait = devices.synchronizers()["cupy"]
    log.clear()
    wait()
    assert log == ["wait"]

    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    install("cupy", cuda=SimpleNamespace(Device=no_driver))
    assert devices.synchronizers() == {}


def test_jax_is_awaited_behind_what_was_queued_and_is_not_started(monkeypatch):
    awaited, started = [], []
    bridge = SimpleNamespace(backends_are_initialized=lambda: bool(started))
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    install(
        "jax",
        config=SimpleNamespace(jax_platforms="cpu"),
        local_devices=lambda backend: ["device"],
        device_put=lambda value, device: value,
        jit=lambda function: function,
        live_arrays=lambda: ["array"],
        block_until_ready=awaited.append,
    )
    assert devices.synchronizers() == {}
    started.append(True)
    devices.synchronizers()["jax"]()
    assert awaited[-1] == [["array"], [1]]


def test_a_registered_synchronizer_replaces_the_built_in_one():
    install("torch", cuda=SimpleNamespace(is_initialized=lambda: True))
    devices.register_synchronizer("torch", print)
    assert devices.synchronizers() == {"torch": print}
    with pytest.raises(TypeError, match="must be a function"):
        devices.register_synchronizer("mine", None)
