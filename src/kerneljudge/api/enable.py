"""Running PyTorch on a folder's kernels, and checking each call."""

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kerneljudge.api.poison import poisoned_memory
from kerneljudge.core.sources import importing_from
from kerneljudge.formats.aten.routing import Function, Routing, load_kernels
from kerneljudge.numerics.blame import CHECKING, Blamed, witness
from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.formats import Precision, Tolerance


class Calls(Counter[str]):
    """How often each kernel was called. With `check`, also what its calls came to."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.margins: dict[str, float] = {}  # the largest share of its limit that each has used
        self.notes: dict[str, str] = {}  # the first excuse for each, or what went unchecked

    def __repr__(self) -> str:
        return repr(Counter(self))


@contextmanager
def enable(
    folder: str | os.PathLike[str],
    *,
    attempt: int | None = None,
    check: bool = False,
    precision: Precision = "full",
) -> Iterator[Calls]:
    """Run PyTorch on a folder's kernels, forward and backward, in this thread.

    It yields a count of the calls that each kernel has had. With `check`, every call is held to
    its operator's rule at `precision`, and the first to leave its budget raises AssertionError.
    The kernels are imported into this process, so enable only code that you trust.
    """
    root, calls, numbers = Path(folder), Calls(), itertools.count(1)

    def invoke(call: Call, kernel: Function) -> Any:
        declared = precision if check else CHECKING.get()
        if declared is None:
            return kernel(*call.args, **call.kwargs)
        with poisoned_memory(call.tensors()):
            result, seen = witness(call, kernel)
        name, tolerance = str(call.op), Tolerance(declared)
        found = seen.assess(next(numbers), tolerance)
        calls.margins[name] = max(found.margin, calls.margins.get(name, 0.0))
        if found.mismatch:
            raise Blamed(f"{found.mismatch}. Margin {found.margin:.3g}. {seen.advice(tolerance)}")
        if name not in calls.notes and (remarks := (*found.excuses, *found.notes)):
            calls.notes[name] = " ".join(remarks)
            warnings.warn(calls.notes[name], stacklevel=1)
        return result

    with importing_from(root):
        routing = Routing(load_kernels(root, attempt), invoke)
        routing.calls = calls
        with routing.active():
            yield calls
