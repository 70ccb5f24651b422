"""Which devices a `--device` names."""

import torch

from kerneljudge.errors import InputError


def check_device(name: str) -> None:
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdigit())):
        raise InputError(f"--device takes cpu, cuda or cuda:N, not '{name}'.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices.")


def devices_of(device: str) -> list[str]:
    """Plain `cuda` is every GPU in sight."""
    return [f"cuda:{n}" for n in range(torch.cuda.device_count())] if device == "cuda" else [device]


def device_facts(device: str) -> dict[str, str]:
    """For a run's provenance, so that times from different GPUs are never paired."""
    return {} if device == "cpu" else {"device": torch.cuda.get_device_name(device)}
