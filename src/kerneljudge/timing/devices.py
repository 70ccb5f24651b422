"""Waiting for libraries that return before their work is done."""

import sys


def synchronize_cuda() -> None:
    """Wait for every stream of the current device, if PyTorch is loaded and using CUDA."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()
