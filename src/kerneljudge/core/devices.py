"""Which devices a `--device` names, and the state of a GPU in this process."""

import gc
import os
from contextlib import suppress

import torch

from kerneljudge.core.memory import free_host_memory
from kerneljudge.errors import InputError

_CACHE_KEPT_BYTES = 1 << 30


def check_device(name: str) -> None:
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdigit())):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    if kind == "cuda":
        # Devices are counted by NVML, which sees those too that this PyTorch cannot use.
        try:
            torch.ones(1, device=name).item()
        except (RuntimeError, AssertionError) as error:  # the latter from a build for CPUs
            why = str(error).strip().partition("\n")[0]
            raise InputError(f"--device {name}: PyTorch cannot use it: {why}") from None


def dedicate_process(device: str) -> None:
    """Set up a process of our own for work on `device`. Call it before anything starts CUDA."""
    if device == "cpu":  # or code that names CUDA would reach a GPU, and not be emulated
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # JAX would take 75% of a GPU in each process, and a judge shares one with its workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if ":" in device:  # where a problem's plain "cuda" is to lead
        with suppress(RuntimeError, AttributeError):  # `check_device` says what is wrong
            torch.cuda.set_device(device)


def generator_states() -> list[bytes]:
    """Of the CPU's random generator and each GPU's. They change when something draws."""
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpus)]


def devices_of(device: str) -> list[str]:
    """Plain `cuda` is every GPU in sight."""
    return [f"cuda:{n}" for n in range(torch.cuda.device_count())] if device == "cuda" else [device]


def device_facts(device: str) -> dict[str, str]:
    """For a run's provenance, so that times from different GPUs are never paired."""
    return {} if device == "cpu" else {"device": torch.cuda.get_device_name(device)}


def is_poisoned(device: str) -> bool:
    """After an illegal access or a failed assertion, every call of a CUDA context fails."""
    if device == "cpu" or not torch.cuda.is_initialized():
        return False
    try:
        torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


def release_memory(device: str) -> None:
    """A judge and its workers take turns on a GPU, and PyTorch keeps whatever each has freed."""
    if device != "cpu" and torch.cuda.memory_reserved(device) > _CACHE_KEPT_BYTES:
        gc.collect()
        torch.cuda.empty_cache()


def free_memory(device: str) -> int:
    if device != "cpu":
        return torch.cuda.mem_get_info(device)[0]
    return free_host_memory()
