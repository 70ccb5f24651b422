"""Compiling a kernel for its GPU, as far as the assembler, to learn whether it would launch.

Each build runs in a forked process, so that the compiler can neither crash this one nor keep it
for minutes.
"""

import hashlib
import json
import os
import re
import resource
import signal
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, dataclass
from enum import IntEnum
from io import StringIO
from pathlib import Path
from typing import Any, NoReturn

import triton
from triton._C import libtriton
from triton.runtime.cache import get_cache_manager
from triton.runtime.errors import OutOfResources, PTXASError

from kerneljudge.runtimes.gpu import MOST_THREADS
from kerneljudge.runtimes.patching import patched
from kerneljudge.runtimes.runs import NeedsGpu
from kerneljudge.runtimes.triton.frontend import Variant

MISFITS = (OutOfResources, PTXASError)  # for which a tuner passes over a configuration
_CPU_SECONDS = 30
_TENSOR_MEMORY_COLUMNS = 512
_CACHED = "kerneljudge-1.json"


class Depth(IntEnum):
    """How far a build goes. Whether a kernel fits is known early, and most time goes after that."""

    ALLOCATION = 0
    ASSEMBLY = 1
    BINARY = 2


@dataclass
class Build:
    shared_memory: int = 0
    tensor_memory: int = 0
    threads: int = 0
    name: str = ""
    assembly: str = ""
    registers: int = 0
    spilled_bytes: int = 0
    compiler_error: str = ""
    assembler_error: str = ""

    def __str__(self) -> str:
        spills = f"{self.spilled_bytes:,} bytes spilled" if self.spilled_bytes else "no spills"
        shared = f"{self.shared_memory:,} bytes of shared memory"
        if not self.registers:
            return f"{shared}; its build was stopped there, for it takes over {_CPU_SECONDS} s"
        return f"{shared}, {self.registers} registers a thread, {spills}"


def built(variant: Variant, depth: Depth) -> Build:
    if max(variant.builds, default=-1) < depth:
        variant.builds[depth] = _cached(variant, depth)
    build: Build = variant.builds[max(variant.builds)]
    return build


def launchable(variant: Variant, depth: Depth) -> Build:
    """Its build. Raises what its launch would raise on the GPU."""
    build = built(variant, depth)
    where = f"{variant.name} on {variant.target.name}"
    if build.compiler_error:
        raise RuntimeError(f"Triton cannot compile {where}: {build.compiler_error}")
    if build.assembler_error:
        raise PTXASError(f"{where}: {build.assembler_error}")
    check_fit(build, variant.target.shared_memory, where)
    return build


def allocate(module: Any, lower: Callable[[Any], Any]) -> Build:
    """What a module of GPU IR needs. `lower`, the next stage, is run on a copy until it knows."""

    def stop(passes: Any, *args: Any) -> NoReturn:
        passes.run(copy, "allocate")
        raise StopIteration

    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.write(module.str())
        file.flush()
        copy = libtriton.ir.parse_mlir_module(file.name, module.context)
        copy.context = module.context
    with (
        patched(libtriton.nvidia.passes.ttnvgpuir, add_proxy_fence_insertion=stop),
        patched(libtriton.amd.passes.ttgpuir, add_to_llvmir=stop),
        suppress(StopIteration),
    ):
        lower(copy)
    number = copy.get_int_attr
    warps = number("ttg.total-num-warps") or number("ttg.num-warps")
    threads = warps * number("ttg.threads-per-warp")
    return Build(number("ttg.shared"), number("ttg.tensor_memory_size") or 0, threads)


def check_fit(build: Build, shared_memory: int, where: str) -> None:
    for what, needed, limit in (
        ("bytes of shared memory", build.shared_memory, shared_memory),
        ("columns of tensor memory", build.tensor_memory, _TENSOR_MEMORY_COLUMNS),
        ("threads", build.threads, MOST_THREADS),
    ):
        if needed > limit:
            raise OutOfResources(needed, limit, f"{what} for {where}")


def _cached(variant: Variant, depth: Depth) -> Build:
    """In Triton's own cache, which a worker has to itself."""
    facts = triton.__version__, variant.target.name, variant.digest(), depth
    key = hashlib.sha256(repr(facts).encode()).hexdigest()
    with suppress(OSError, ValueError, TypeError):
        if file := get_cache_manager(key).get_file(_CACHED):
            return Build(**json.loads(Path(file).read_text()))
    build = _in_child(variant, depth)
    with suppress(OSError):
        get_cache_manager(key).put(json.dumps(asdict(build)), _CACHED, binary=False)
    return build


def _in_child(variant: Variant, depth: Depth) -> Build:
    with tempfile.TemporaryFile("w+") as result, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads; the child needs none of them
        child = os.fork()
        if not child:
            _serve(variant, depth, result)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        result.seek(0)
        if status == 0:
            return Build(**json.load(result))
        slow = -status in (signal.SIGXCPU, signal.SIGALRM)
        if slow and depth == Depth.BINARY:  # the later stages seldom fail a kernel that fits
            return _in_child(variant, Depth.ALLOCATION)
        how = f"takes over {_CPU_SECONDS} s" if slow else f"breaks off ({result.read() or status})"
    raise NeedsGpu(f"the build of {variant.name} for {variant.target.name} {how}")


def _serve(variant: Variant, depth: Depth, result: Any) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20 * _CPU_SECONDS)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        most = resource.getrlimit(resource.RLIMIT_CPU)[1]  # a batch job's may be lower than ours
        if most == resource.RLIM_INFINITY or most > _CPU_SECONDS:
            resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS + 1))
        json.dump(asdict(_build_or_error(variant, depth)), result)
        status = 0
    except BaseException as error:  # noqa: BLE001 - the machine's or ours, and never the kernel's
        result.write(f"{error!r:.200}")
    finally:
        with suppress(OSError):
            result.flush()
        os._exit(status)


def _build_or_error(variant: Variant, depth: Depth) -> Build:
    with tempfile.TemporaryFile("w+", errors="replace") as diagnostics:
        os.dup2(diagnostics.fileno(), 2)  # the compiler's passes write there
        try:
            return _build(variant, depth)
        except (RuntimeError, PTXASError) as error:
            diagnostics.seek(0)
            found = re.search(r"(?:error|fatal) *: (.*)", f"{diagnostics.read()}\n{error}")
            if f"error code -{signal.SIGXCPU:d}" in str(error):  # the assembler met the same limit
                signal.raise_signal(signal.SIGXCPU)
            if isinstance(error, PTXASError):
                found = re.search(r"(?:error|fatal) +: (.*)", str(error))
                if found and not re.search("memory|space|open|write", found[1], re.IGNORECASE):
                    return Build(assembler_error=found[1][:300])
            elif found and "PassManager" in str(error):
                return Build(compiler_error=found[1][:300])
            raise


def _build(variant: Variant, depth: Depth) -> Build:
    stages: dict[str, Callable[[Any, dict[str, Any]], Any]] = {}
    variant.backend.add_stages(stages, variant.options, variant.source().language)
    metadata, module, build = dict(vars(variant.options)), variant.module(), Build()
    triton.knobs.nvidia.dump_ptxas_log = True
    with redirect_stdout(StringIO()) as log:
        for name, stage in stages.items():
            if name == "llir":
                build = allocate(module, lambda copy: stages["llir"](copy, dict(metadata)))
                if depth == Depth.ALLOCATION or build.shared_memory > variant.target.shared_memory:
                    return build
            module = stage(module, metadata)
            if name in ("ptx", "amdgcn"):
                build.name, build.assembly = metadata["name"], module
                if depth == Depth.ASSEMBLY:
                    return build
    if variant.target.is_amd:
        build.registers = _number(r"\.vgpr_count: +(\d+)", build.assembly)
        build.spilled_bytes = 4 * _number(r"\.vgpr_spill_count: +(\d+)", build.assembly)
    else:
        build.registers = _number(r"Used (\d+) registers", log.getvalue())
        build.spilled_bytes = _number(r"(\d+) bytes spill stores", log.getvalue())
    return build


def _number(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)))
