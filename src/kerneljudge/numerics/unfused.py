"""PyTorch's fused layers (LSTM, encoder) hide their operators, and exist in float32 alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from kerneljudge.numerics.calls import Call, family

_before: list[tuple[Any, Any, bool]] = []


@contextmanager
def unfused() -> Iterator[None]:
    backends = torch.backends
    flags = backends.mkldnn.enabled, backends.cudnn.enabled, backends.mha.get_fastpath_enabled()
    _before.append(flags)
    try:
        _set(False, False, False)
        yield
    finally:
        _set(*_before.pop())


def run_as_usual(call: Call) -> Any:
    """Convolutions share the switch of the fused layers, and keep their library all the same."""
    if not _before or "convolution" not in family(call.op):
        return call.run()
    try:
        _set(*_before[0])
        return call.run()
    finally:
        _set(False, False, False)


def _set(mkldnn: Any, cudnn: Any, attention: bool) -> None:
    torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled = mkldnn, cudnn
    torch.backends.mha.set_fastpath_enabled(attention)
