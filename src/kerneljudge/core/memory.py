"""Amounts of memory, as users spell them."""

import re

from kerneljudge.errors import InputError

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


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
