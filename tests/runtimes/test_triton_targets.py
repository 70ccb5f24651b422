"""Builds for a real GPU, and what the interpreter learns from them."""

import re
import resource

import pytest
import torch

from kerneljudge.runtimes.emulation import Emulator, cuda_means_cpu
from kerneljudge.runtimes.gpu import TARGETS
from kerneljudge.runtimes.runs import KernelFault, NeedsGpu
from kerneljudge.worker.tuning import Tuning

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.runtime import _allocation  # noqa: E402

from kerneljudge.runtimes.triton import builds  # noqa: E402
from kerneljudge.runtimes.triton.frontend import specialise  # noqa: E402

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would run them")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))


@triton.jit
def product(A, B, C, depth, STEP: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, STEP)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, depth, STEP):
        a = tl.load(A + i[:, None] * depth + start + k)  # past the end, if a step is too long
        total += tl.dot(a, tl.load(B + (start + k[:, None]) * 64 + i))
    tl.store(C + i[:, None] * 64 + i, total)


def judged(candidate, *args, target="sm_90"):
    emulator = Emulator(target=target)
    for _ in emulator.configurations():
        emulator.wrap(candidate)(*args)
    return emulator


def operands(depth):
    return torch.ones(64, depth).half(), torch.ones(depth, 64).half(), torch.zeros(64, 64), depth


@pytest.mark.parametrize(
    ("target", "limit"),
    [("sm_80", 166912), ("sm_90", 232448), ("sm_100", 232448), ("gfx942", 65536)],
)
def test_tiles_that_need_too_much_shared_memory_are_an_error_with_both_numbers(target, limit):
    with pytest.raises(
        triton.OutOfResources, match=f"product on {target}.*limit: {limit}"
    ) as error:
        judged(product[(1,)], *operands(512), 512, target=target)
    assert error.value.required >= limit + 1 and str(error.value.required) in str(error.value)


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_resources_are_reported(target):
    (note,) = judged(product[(1,)], *operands(32), 32, target=target).notes
    pattern = rf"On {target}, product takes [1-9][\d,]+ bytes of shared memory, [1-9]\d+ registers"
    assert re.match(pattern, note)


def test_a_configuration_that_does_not_fit_is_passed_over_on_later_inputs_too():
    configs = [triton.Config({"STEP": step}) for step in (512, 32)]
    tuned = triton.autotune(configs, key=[])(product)
    emulator = judged(tuned[(1,)], *operands(32))
    a, b, c, depth = operands(33)
    with pytest.raises(KernelFault, match="offset 2112 of A"):
        emulator.wrap(tuned[(1,)])(a, b, c, depth)
    assert "STEP=32" in emulator.last.remarks()


def test_a_misfit_stands_unless_smaller_tiles_are_launched():
    def candidate(steps, *args):
        for step in steps:
            try:
                product[(1,)](*args, step)
            except triton.OutOfResources:
                continue

    judged(candidate, (512, 32), *operands(32))
    with pytest.raises(triton.OutOfResources):
        judged(candidate, (512,), *operands(32))


def twice():
    @triton.jit
    def kernel(X, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(X + i, 2 * tl.load(X + i))

    return kernel[(1,)]


def test_only_the_first_case_is_built_and_a_build_is_kept(monkeypatch):
    emulator = judged(twice(), torch.ones(4), 4)
    monkeypatch.setattr(builds, "_build", lambda *args: 1 / 0)
    for _ in emulator.configurations():
        emulator.wrap(twice())(torch.ones(8), 8)
    assert judged(twice(), torch.ones(4), 4).notes == emulator.notes
    with pytest.raises(NeedsGpu, match=r"for sm_90 breaks off.*ZeroDivisionError"):
        judged(twice(), torch.ones(8), 8)


def test_a_slow_build_stops_once_the_kernel_is_known_to_fit(monkeypatch):
    def build(variant, depth):
        return builds.Build(48) if depth == builds.Depth.ALLOCATION else all(iter(lambda: 1, 0))

    monkeypatch.setattr(builds, "_CPU_SECONDS", 1)
    monkeypatch.setattr(builds, "_build", build)
    (note,) = judged(twice(), torch.ones(4), 4).notes
    assert "48 bytes of shared memory; its build was stopped" in note


def test_a_kernel_is_built_under_a_lower_limit_of_cpu_time_than_the_builds_own(monkeypatch):
    serve = builds._serve

    def limited(*args):
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        serve(*args)

    monkeypatch.setattr(builds, "_serve", limited)
    (note,) = judged(twice(), torch.ones(4), 4).notes
    assert "registers a thread" in note


def test_what_the_assembler_refuses_is_an_error():
    @triton.jit
    def kernel(X):
        x = tl.load(X)
        tl.store(X, tl.inline_asm_elementwise("tan.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1))

    with pytest.raises(triton.TritonError, match=r"PTXAS error: kernel on sm_90.*'tan'"):
        judged(kernel[(1,)], torch.ones(1))


def test_the_target_decides_what_compiles_and_what_the_kernel_is_told():
    def candidate(x):
        assert torch.cuda.get_device_capability() == (8, 0)
        twice()(x, 4)

    with pytest.raises(triton.CompilationError, match="fp8e4nv"):
        judged(candidate, torch.ones(4).to(torch.float8_e4m3fn), target="sm_80")


@pytest.mark.parametrize(("target", "due"), [("sm_90", 1.0), ("gfx942", 2.0)])
def test_code_takes_its_vendors_branch_and_calls_its_vendors_library(target, due):
    @triton.jit
    def kernel(X, value):
        tl.store(X, libdevice.fast_dividef(value, libdevice.cosh(tl.load(X))))

    def candidate(x):
        assert bool(torch.version.cuda) != bool(torch.version.hip)
        kernel[(1,)](x, 2.0 if torch.version.hip else 1.0)

    judged(candidate, x := torch.zeros(1), target=target)
    assert x.item() == due


@triton.jit
def rows(X, Y, stride, step: tl.constexpr):
    start = tl.multiple_of(tl.program_id(0) * stride, 16)
    i = tl.arange(0, 1024)
    tl.store(Y + tl.program_id(0) * 1024 + i, tl.load(X + start + i * step))


def test_a_false_hint_fails_where_the_compiler_relies_on_it(launch):
    x, y = torch.ones(4000), torch.zeros(2048)
    launch(rows, (2,), x, y, 1024, 1)
    launch(rows, (2,), x, y, 1025, 2)
    with pytest.raises(KernelFault, match=r"false hint at .*multiple_of.*16 bytes.*tl.load"):
        launch(rows, (2,), x, y, 1025, 1)


def test_a_false_assumption_fails(launch):
    @triton.jit
    def kernel(n):
        tl.assume(n % 8 == 0)

    launch(kernel, (1,), 8)
    with pytest.raises(KernelFault, match=r"false assumption at .*n % 8"):
        launch(kernel, (1,), 9)


def test_a_descriptor_needs_an_allocator_and_alignment(launch):
    @triton.jit
    def kernel(X, width):
        tile = tl.make_tensor_descriptor(X, [8, width], [width, 1], [8, 32])
        tile.store([0, 0], tile.load([0, 0]) + 1)

    token = _allocation._allocator.set(_allocation.NullAllocator())
    with pytest.raises(RuntimeError, match="no allocator was set"):
        launch(kernel, (1,), torch.zeros(8, 32), 32)
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8))
    launch(kernel, (1,), torch.zeros(8, 32), 32)
    with pytest.raises(KernelFault, match="misaligned tensor descriptor"):
        launch(kernel, (1,), torch.zeros(8, 33), 33)
    _allocation._allocator.reset(token)


def test_on_a_gpu_a_misfit_is_refused_before_the_slow_stages(monkeypatch):
    monkeypatch.setattr(triton.compiler.compiler, "max_shared_mem", lambda device: 1000)
    variant, _ = specialise(product, TARGETS["sm_90"], (*operands(32), 32), {})
    with cuda_means_cpu(), Tuning(print).install(), pytest.raises(triton.OutOfResources):
        triton.compile(variant.source(), target=variant.backend.target)
