"""Amounts of memory, as users spell them and as the machine has them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from kerneljudge.errors import InputError

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
# A control group's limit and usage, and the keys of its file cache, in cgroup v2 and v1.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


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


def free_host_memory(root: Path = Path("/")) -> int:
    """What can still be allocated, within any limit of a container or a batch job."""
    return max(0, min([psutil.virtual_memory().available, *_room_in_groups(root)]))


def _room_in_groups(root: Path) -> Iterator[int]:
    """For this process's control group and each above it, if it has a limit."""
    listing = root / "proc/self/cgroup"
    if not listing.exists():
        return
    for line in listing.read_text("utf-8").splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _GROUP_FILES:
            continue
        limit, usage, caches = _GROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controller / each
            with suppress(OSError, ValueError):  # "max" is no limit
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield room + sum(int(counts.get(key, 0)) for key in caches)
