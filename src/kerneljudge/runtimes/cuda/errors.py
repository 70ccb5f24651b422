"""How host code in C++ fails."""

from kerneljudge.runtimes.runs import Refusal


class CheckFailed(Refusal, RuntimeError):
    """An extension's own `TORCH_CHECK` or `throw`."""
