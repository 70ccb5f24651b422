"""From a launch's Python arguments to the parameters of its compiled kernel."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from torch import Tensor

from kerneljudge.runtimes.memory.buffers import Buffers
from kerneljudge.runtimes.runs import Run, Unsupported
from kerneljudge.runtimes.triton.frontend import Variant
from kerneljudge.runtimes.triton.ir import Value

# A Python float is rounded to float32, unless its parameter is annotated otherwise.
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}


def parameters(
    variant: Variant, arguments: dict[str, Any], buffers: Buffers, run: Run
) -> list[Value]:
    """Each as an array of one element. Integers and pointers have 64 bits."""

    def pointer(name: str, value: Any) -> int:
        tensor = value if isinstance(value, Tensor) else getattr(value, "base", None)
        if not isinstance(tensor, Tensor):
            raise Unsupported(f"a pointer argument of type {type(value).__name__}")
        if run.is_on_host(tensor) and tensor.numel():
            raise ValueError(
                f"the argument {name} of {variant.name} was left on the CPU, where a GPU cannot "
                "reach it: make it with `device=`"
            )
        return buffers.add(name, tensor)

    def flattened(name: str, kind: Any, value: Any) -> Iterator[Value]:
        if isinstance(kind, tuple):
            for index, (inner, item) in enumerate(zip(kind, value, strict=True)):
                yield from flattened(f"{name}[{index}]", inner, item)
        elif kind.startswith("*"):
            yield _integer(pointer(name, value))
        elif kind.startswith("tensordesc"):
            layout, flags = [*value.shape, *value.strides], [value.padding == "nan"]
            if hasattr(value, "round_f32_to_tf32"):
                flags.append(value.round_f32_to_tf32)
            yield from map(_integer, [pointer(name, value.base), *layout, *flags, *layout])
        elif kind in _FLOATS:
            yield np.array([value]).astype(_FLOATS[kind])
        elif kind != "constexpr":
            yield _integer(value)

    kinds = variant.signature.items()
    return [part for name, kind in kinds for part in flattened(name, kind, arguments[name])]


def _integer(value: int) -> Value:
    return np.array([value]).astype(np.int64)
