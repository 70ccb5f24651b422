"""One kernel with known answers, run before the interpreter is trusted with this Triton.

It covers what a new version could change unnoticed: the numbering of predicates, atomics,
precisions and rounding modes, and the passing of arguments.
"""

import math
from functools import cache

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kerneljudge.runtimes.runs import Run, current_run
from kerneljudge.runtimes.triton.launch import launch

_NEAR_ONE = 1 + 2**-7 - 2**-20  # just below the bfloat16 that follows 1
_DUE = {
    "a scalar argument": float(np.float32(0.1)),
    "rounding to bfloat16": 1 + 2**-7,
    "rounding towards zero": 1.0,
    "bfloat16 arithmetic": -(1 + 2**-6),
    "saturation to float8": 448.0,
    "a TF32 product": 16 * (1 + 2**-7 - 2**-10),
    "an IEEE product": 16 * _NEAR_ONE,
    "libdevice": float(np.float32(math.tanh(_NEAR_ONE))),
    "comparisons": 0b0101,
    "a reduction": 15.0,
    "a loop": 6.0,
    "an atomic": 2 * _NEAR_ONE,
}


@triton.jit
def _probe(out, x, tenth, minus_four):  # type: ignore[no-untyped-def]
    block, ones = tl.full((16, 16), x, tl.float32), tl.full((16, 16), 1, tl.float32)
    half = x.to(tl.bfloat16)
    compared = (x > tenth) + 2 * (x <= tenth).to(tl.int32) + 4 * (minus_four < 0).to(tl.int32)
    total = 0
    for index in range(-minus_four):
        total += index
    tl.store(out, tenth)
    tl.store(out + 1, half)
    tl.store(out + 2, x.to(tl.bfloat16, fp_downcast_rounding="rtz"))
    tl.store(out + 3, -half * half)
    tl.store(out + 4, (x * 1000).to(tl.float8e4nv))
    tl.store(out + 5, tl.max(tl.dot(block, ones, input_precision="tf32")))
    tl.store(out + 6, tl.max(tl.dot(block, ones, input_precision="ieee")))
    tl.store(out + 7, libdevice.tanh(x))
    tl.store(out + 8, compared + 8 * (minus_four.to(tl.uint32) < 7).to(tl.int32))
    tl.store(out + 9, tl.argmax(tl.arange(0, 16) * x, 0))
    tl.store(out + 10, total)
    tl.atomic_add(out + 11 + tl.zeros((2,), tl.int32), x)


@cache
def failure() -> str | None:
    """What the interpreter gets wrong with the installed Triton, if anything."""
    results = np.zeros(len(_DUE), np.float32)
    arguments = (torch.frombuffer(results, dtype=torch.float32), _NEAR_ONE, 0.1, -4)
    token = current_run.set(run := Run())
    try:
        launch(_probe, run, arguments, {"grid": (1,), "warmup": False})
    except Exception as error:  # noqa: BLE001 - whatever it is, no kernel is to blame
        return f"{error!r:.200}"
    finally:
        current_run.reset(token)
    pairs = zip(_DUE.items(), results, strict=True)
    # The order of a product's sum is the BLAS's own.
    return next((what for (what, due), got in pairs if abs(got - due) > 1e-6 * abs(due)), None)
