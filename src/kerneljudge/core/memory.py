"""Amounts of memory: as users spell them, and as the machine has them."""

import re
from pathlib import Path

import psutil

from kerneljudge.errors import InputError

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_CGROUP = Path("/sys/fs/cgroup/memory.max")


def parse_size(text: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    power = " kmgt".index((found[2] or " ").lower()) if found else 0
    size = int(float(found[1]) * (1024 if found[3] else 1000) ** power) if found else 0
    if size < 1024:
        raise InputError(f"--max-memory takes a size such as 8GiB or 500MB, not '{text[:40]}'.")
    return size


def show_size(size: float) -> str:
    power = min(max(0, (int(size).bit_length() - 1) // 10), 5)
    return f"{size / 1024**power:.3g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def free_memory(device: str) -> int:
    if device != "cpu":
        import torch  # late, so that flags are checked without it

        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    allowed = _CGROUP.read_text().strip() if _CGROUP.is_file() else ""  # a container's own
    return min(free, int(allowed)) if allowed.isdigit() else free
