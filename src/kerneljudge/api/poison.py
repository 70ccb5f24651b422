"""Fresh memory that holds neither zeros nor an earlier answer, as in a worker."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from torch import Tensor

from kerneljudge.worker.devices import open_device


def poisoned_memory(inputs: Iterable[Tensor]) -> AbstractContextManager[None]:
    device = next((str(tensor.device) for tensor in inputs if tensor.is_cuda), "cpu")
    return open_device(device, None).dirty_memory()
