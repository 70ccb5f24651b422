"""Running a kernel's PTX, for what the interpreter leaves: assembly, rare functions and Gluon."""

from dataclasses import replace
from functools import lru_cache

from kerneljudge.runtimes.gpu import TARGETS
from kerneljudge.runtimes.memory.buffers import Buffers
from kerneljudge.runtimes.ptx.findings import Dimensions
from kerneljudge.runtimes.ptx.launch import launch
from kerneljudge.runtimes.ptx.program import Program
from kerneljudge.runtimes.runs import Run, Unsupported
from kerneljudge.runtimes.triton.builds import Depth, built
from kerneljudge.runtimes.triton.frontend import Variant
from kerneljudge.runtimes.triton.ir import Value

# The last GPU with float8 whose products and copies are made by threads, which the executor can
# follow. Whether the kernel fits is asked of the real target.
_PLAIN = replace(TARGETS["sm_90"], name="sm_89", shared_memory=1 << 30)
_program = lru_cache(maxsize=64)(Program)


def run_lowered(
    variant: Variant, grid: Dimensions, values: list[Value], buffers: Buffers, run: Run
) -> None:
    if variant.target.is_amd:
        raise Unsupported("code for AMD that is not interpreted")
    build = built(variant if variant.jitted.is_gluon() else _plain(variant), Depth.ASSEMBLY)
    if not build.assembly:
        raise Unsupported("code of which no PTX could be built")
    kernel = _program(build.assembly).kernel(build.name)
    if "reqnctapercluster" in kernel.function.limits:
        raise Unsupported("clusters of blocks")
    arguments = [value.tobytes() for value in values]
    scratch = [bytes(8)] * (len(kernel.function.parameters) - len(arguments))
    block = build.threads, 1, 1
    launch(kernel, grid, block, build.shared_memory, arguments + scratch, buffers, run)


def _plain(variant: Variant) -> Variant:
    """It assumes no alignment, so that one build serves the whole family."""
    if variant.family.plain is None:
        options = replace(variant.options, arch="sm89", num_ctas=1, max_num_imprecise_acc_default=0)
        variant.family.plain = replace(
            variant, target=_PLAIN, options=options, alignments={}, builds={}
        )
    return variant.family.plain
