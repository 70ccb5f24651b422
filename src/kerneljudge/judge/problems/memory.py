"""How much memory judging a problem takes, in the judge and its worker together.

The figures are of tensors. Python and PyTorch take their own few hundred MiB beside them.
"""

import re
from pathlib import Path

import psutil
import torch

from kerneljudge.errors import InputError
from kerneljudge.judge.settings import Settings
from kerneljudge.store.records import Setup

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_CGROUP = Path("/sys/fs/cgroup/memory.max")
# Four float64 lanes of each live result, and the temporaries of an operator's parts.
_TRUTH_COPIES = 48
# A weight in float64 and its square, while the layer that holds it runs.
_WEIGHT_COPIES = 4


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


def memory_limit(settings: Settings) -> int:
    if settings.max_memory is not None:
        return parse_size(settings.max_memory)
    if settings.device != "cpu":
        return torch.cuda.mem_get_info(settings.device)[0]
    free = psutil.virtual_memory().available
    allowed = _CGROUP.read_text().strip() if _CGROUP.is_file() else ""  # a container's own
    return min(free, int(allowed)) if allowed.isdigit() else free


def held_bytes(setup: Setup) -> int:
    """Without any truth: both sides' inputs, weights and results, and the copies between them."""
    f = setup.footprint
    held = 4 * f.inputs + 3 * f.outputs + 2 * f.weights + _live(setup)
    recorded = 8 * f.results + 2 * f.weights if setup.operators is not None else 0
    return 2 * (held + recorded) if setup.backward else held + recorded


def truth_bytes(setup: Setup) -> tuple[int, int]:
    """What the truth and its budget add: the part that slices divide, and the rest."""
    f = setup.footprint
    weights = f.weights * (_TRUTH_COPIES // 2 if setup.backward else _WEIGHT_COPIES)
    return _TRUTH_COPIES * max(_live(setup), f.inputs // 4, f.outputs), weights


def timing_bytes(setup: Setup) -> int:
    """Fresh values need a pool and a second set of buffers, on both sides."""
    return held_bytes(setup) + 6 * setup.footprint.inputs + setup.footprint.weights


def _live(setup: Setup) -> int:
    return setup.footprint.results if setup.backward else setup.footprint.peak


def slices_needed(setup: Setup, held: int, limit: int) -> float:
    """At most 1 if the truth fits whole; infinite if nothing would do."""
    divisible, fixed = truth_bytes(setup)
    room = limit - held - fixed
    return divisible / room if room > 0 else float("inf")


def refusal(setup: Setup, settings: Settings, why: str = "") -> str:
    needed = held_bytes(setup) + (sum(truth_bytes(setup)) if why else truth_bytes(setup)[1])
    limit = show_size(memory_limit(settings))
    have = f"--max-memory allows {limit}" if settings.max_memory else f"{limit} is free"
    least = "about" if why else "at least"
    return (
        f"judging it takes {least} {show_size(needed)}{why}, and {have}. "
        "Resize it with --shrink or --set NAME=VALUE, or raise --max-memory."
    )
