"""The CUDA path's logic, against a fake of torch.cuda."""

import os
import threading
from types import SimpleNamespace

import pynvml
import pytest
import torch

from kerneljudge.api.judge.languages import find_language
from kerneljudge.core.devices import check_device, dedicate_process, is_poisoned
from kerneljudge.core.records import GpuState, Task, TaskKey, Verdict
from kerneljudge.core.runtime import find_runtime
from kerneljudge.core.settings import Settings
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.judge import gpus
from kerneljudge.judge.executors.choice import judges_devices
from kerneljudge.judge.executors.pool import Pool
from kerneljudge.numerics.formats import set_precision
from kerneljudge.process import accelerators, wire
from kerneljudge.process.child import Ended
from kerneljudge.process.server import Launch, worker_environment
from kerneljudge.torchapi import global_state
from kerneljudge.worker.outputs import gpu_pieces


@pytest.mark.parametrize("ending", [None, Ended(Verdict.WRONG, "wrong"), InputError("refused")])
def test_no_verdict_stands_once_the_judges_context_is_poisoned(cuda, ending):
    assert not is_poisoned("cuda")
    with pytest.raises(JudgeError, match="CUDA context"), gpus.on_device("cuda:0"):
        cuda.poisoned = True
        if ending:
            raise ending
    assert is_poisoned("cuda")


def test_the_judge_frees_its_memory_after_a_failed_task(cuda):
    with pytest.raises(Ended), gpus.on_device("cuda:0"):
        raise Ended(Verdict.WRONG, "wrong")
    assert cuda.emptied == 1


def test_a_gpu_that_is_counted_but_unusable_is_refused(cuda):
    if torch.cuda.is_available():
        pytest.skip("this one is usable")

    def too_old(*args, **kwargs):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="too old"):
        patch.setattr(torch, "ones", too_old)
        check_device("cuda:1")


def test_the_judges_own_lack_of_memory_is_no_malformed_reply(monkeypatch):
    packed, memories = wire.pack(torch.ones(3))

    def full(*args):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(wire, "_tensor", full)
    with pytest.raises(torch.OutOfMemoryError):
        wire.unpack(packed.tree, memories)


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


def test_warm_judges_are_dealt_out_among_the_gpus(monkeypatch):
    def ask(pool, number, function, *args):
        if function.endswith("devices_of"):
            return ["cuda:0", "cuda:1", "cuda:2"]
        return SimpleNamespace(judge_failed=False, device=args[1].device)

    monkeypatch.setattr(Pool, "_start", lambda pool: SimpleNamespace(spent=False))
    monkeypatch.setattr(Pool, "_ask", ask)
    pool, places = Pool([None] * 4, Launch()), []
    task = Task(TaskKey("aten.relu.default", "float32"), None)
    for _ in range(4):
        places.append(pool.grade(task, Settings(device="cuda")).device)
        assert pool.grade(task, Settings(device="cuda:1")).device == "cuda:1"
        pool._idle.pop()  # that judge stays busy
    assert sorted(places) == ["cuda:0", "cuda:0", "cuda:1", "cuda:2"]


@pytest.mark.parametrize(
    ("other", "device", "waits"),
    [
        (gpus.alone, "cuda:1", False),
        (gpus.sharing, "cuda:1", False),
        (gpus.alone, "cuda:0", True),
        (gpus.sharing, "cuda:0", True),
        (gpus.alone, "cpu", True),
    ],
)
def test_timing_has_its_own_gpu_to_itself(cuda, other, device, waits):
    entered = threading.Event()

    def enter():
        with other(device):
            entered.set()

    with gpus.alone("cuda:0"):
        threading.Thread(target=enter, daemon=True).start()
        assert entered.wait(0.1 if waits else 60) != waits
    assert entered.wait(60)


def test_clocks_and_throttling_are_read(cuda, monkeypatch):
    def unsupported(*args):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    known = {"GPU-uuid-0": (345, 0x01), "GPU-uuid-1": (1410, 0x24)}
    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": lambda uuid: known.get(uuid) or unsupported(),
        "nvmlDeviceGetName": lambda gpu: "NVIDIA H100",
        "nvmlDeviceGetClockInfo": lambda gpu, of: gpu[0] if of == pynvml.NVML_CLOCK_SM else 2619,
        "nvmlDeviceGetTemperature": unsupported,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda gpu: gpu[1],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    idle, hot, unknown = (gpus.read_state(f"cuda:{n}") for n in range(3))
    assert idle == GpuState("NVIDIA H100", 345, 2619, None, [])
    assert gpus.throttling([idle]) is None
    assert "(power cap, thermal slowdown), at 345 to 1410 MHz" in gpus.throttling([idle, hot])
    assert unknown is None


def test_a_large_result_is_sampled_up_to_its_last_byte():
    memory = torch.zeros((40 << 20) + 13, dtype=torch.uint8)
    before = gpu_pieces(memory)
    memory[-1] = 1
    assert before.untyped_storage().nbytes() == 16 << 20
    assert not torch.equal(before, gpu_pieces(memory))


def test_workers_get_the_variables_of_gpu_toolkits(monkeypatch):
    names = ["NVCC_PREPEND_FLAGS", "CPLUS_INCLUDE_PATH", "CUTLASS_PATH", "ROCR_VISIBLE_DEVICES"]
    for name in [*names, "NVIDIA_API_KEY"]:
        monkeypatch.setenv(name, "1")
    assert worker_environment().keys() & {*names, "NVIDIA_API_KEY"} == set(names)


def test_a_toolkit_is_found_by_its_compiler_alone(tmp_path):
    toolkit, local = tmp_path / "cuda-13", tmp_path / "local"
    for folder in (toolkit / "bin", toolkit / "nvvm", local / "bin"):
        folder.mkdir(parents=True)
    (toolkit / "bin" / "nvcc").touch(0o755)
    (local / "bin" / "nvcc").symlink_to(toolkit / "bin" / "nvcc")
    folders = accelerators.toolkit_folders({"PATH": str(local / "bin")})
    assert str(toolkit) in folders and str(local) not in folders


def test_the_driver_is_started_before_its_files_are_listed(tmp_path, monkeypatch):
    (tmp_path / "dxg").touch()
    monkeypatch.setattr(accelerators.shutil, "which", lambda name: name)
    monkeypatch.setattr(accelerators, "_START_DRIVER", f"open('{tmp_path}/nvidia-uvm', 'w')")
    assert [file.name for file in accelerators.device_files(tmp_path)] == ["nvidia-uvm", "dxg"]


def test_models_are_told_how_to_keep_float32_in_a_product():
    assert 'input_precision="ieee"' in find_language("triton").guide


def test_asking_for_the_precision_in_force_changes_no_setting():
    set_precision("full")
    before = global_state()
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    after = global_state()
    set_precision("full")
    assert after == before


@pytest.mark.parametrize(("precision", "tf32"), [("tf32", 1), ("full", 0)])
def test_onnx_runtime_is_told_its_gpu_and_its_precision(monkeypatch, precision, tf32):
    sessions = pytest.importorskip("kerneljudge.runtimes.onnx.sessions")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    set_precision(precision)
    options = sessions._provider_options("CUDAExecutionProvider")
    set_precision("full")
    assert options == {"device_id": 2, "use_tf32": tf32}
    assert sessions._provider_options("CPUExecutionProvider") == {}


def test_an_onnx_runtime_without_dlpack_is_refused(monkeypatch):
    sessions = pytest.importorskip("kerneljudge.runtimes.onnx.sessions")
    monkeypatch.delattr(sessions.ort.OrtValue, "from_dlpack")
    with pytest.raises(InputError, match=r"1\.26 or later"):
        find_runtime("onnxruntime").check(Settings())


def test_jax_is_kept_from_taking_most_of_the_gpu(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    dedicate_process("cuda")
    assert os.environ == {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
