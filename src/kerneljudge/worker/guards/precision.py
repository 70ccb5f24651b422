"""A kernel may switch TF32 on for itself. Its baseline still runs at the declared precision."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import torch

SWITCHED = (
    "It changes PyTorch's float32 precision, which holds for its own calls and not for the "
    "baseline's. A CPU does not imitate TF32 in PyTorch's operators."
)


@dataclass(frozen=True)
class Switches:
    """PyTorch's switches of float32 precision, as they stood at one time."""

    older: tuple[str | None, bool | None]  # unreadable while they contradict the newer ones
    newer: tuple[str, ...]

    @classmethod
    def now(cls) -> Self:
        products = convolutions = None
        with suppress(RuntimeError):
            products = torch.get_float32_matmul_precision()
        with suppress(RuntimeError):
            convolutions = torch.backends.cudnn.allow_tf32
        return cls((products, convolutions), tuple(part.fp32_precision for part in _parts()))

    @property
    def have_changed(self) -> bool:
        return self.now().newer != self.newer

    @contextmanager
    def restored(self) -> Iterator[None]:
        current = self.now()
        if current == self:
            yield
            return
        self._set()
        try:
            yield
        finally:
            current._set()

    def _set(self) -> None:
        products, convolutions = self.older
        if products is not None:
            torch.set_float32_matmul_precision(products)
        if convolutions is not None:
            torch.backends.cudnn.allow_tf32 = convolutions
        for part, value in zip(_parts(), self.newer, strict=True):
            part.fp32_precision = value


def _parts() -> list[Any]:
    backends: Any = torch.backends
    cuda = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [*cuda, backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
