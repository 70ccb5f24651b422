"""Bounds, races, autotuning, and what cannot be emulated."""

import mmap
import os
import subprocess
import sys
import tracemalloc

import pytest
import torch

from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import KernelFault, NeedsGpu, TooLarge, with_remarks

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402


@triton.jit
def copy(X, Y, loaded, stored, shift, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i + shift, mask=i < loaded)
    tl.store(Y + i, x, mask=i < stored)


@pytest.mark.parametrize(
    ("loaded", "stored", "shift", "message"),
    [
        (
            11,
            10,
            0,
            r"load out of bounds at test_triton_checks.py:\d+ `x = tl.load.*offset 10 of X",
        ),
        (10, 10, -1, "program 0 reaches offset -1 of X"),
        (10, 11, 0, r"store out of bounds .*tl.store.*program 1 reaches offset 10 of Y.*\[10\]"),
        (10, 10, 2**60, "far outside every tensor"),
    ],
)
def test_bounds_are_the_tensors_and_not_its_storages(launch, loaded, stored, shift, message):
    arena = torch.zeros(2, 30)
    with pytest.raises(KernelFault, match=message):
        launch(copy, (2,), arena[0, 10:20].fill_(1), arena[1, 10:20], loaded, stored, shift, 8)
    assert not arena[1, 20:].any()


def test_a_view_may_stand_for_a_place_in_its_tensor():
    def candidate(x):
        y = x.new_empty(10)
        copy[(2,)](x[-1:], y[:1], 10, 10, -9, 8)
        return y

    assert Emulator().wrap(candidate)(torch.arange(10.0)).tolist() == list(range(10))


def test_a_store_between_a_strided_tensors_elements(launch):
    with pytest.raises(KernelFault, match=r"between the elements.*offset 1 of Y.*strides \[2\]"):
        launch(copy, (1,), torch.ones(8), torch.zeros(16)[::2], 8, 8, 0, 8)


def test_a_fault_stands_though_the_candidate_catches_it():
    def candidate(x):
        try:
            copy[(1,)](x, x.new_empty(4), 8, 8, 0, 8)
        except Exception:  # noqa: BLE001
            return x.clone()

    with pytest.raises(KernelFault):
        Emulator().wrap(candidate)(torch.ones(8))


@triton.jit
def total(X, out, lock, how: tl.constexpr, BLOCK: tl.constexpr):
    p = tl.program_id(0)
    part = tl.sum(tl.load(X + p * BLOCK + tl.arange(0, BLOCK)))
    if how == "overwrites":
        tl.store(out, part)
    elif how == "adds":
        tl.store(out, tl.load(out) + 1)
    elif how == "zeroes first":
        if p == 0:
            tl.store(out, 0.0)
        tl.atomic_add(out, part)
    elif how == "expects a barrier":
        tl.store(out + p, part)
        tl.store(X + p * BLOCK, tl.load(out + 1 - p))
    elif how == "atomic":
        tl.atomic_add(out, part)
    elif how == "locks":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out, tl.load(out) + part)
        tl.atomic_xchg(lock, 0)
    elif how == "all alike":
        tl.store(out, 7.0)


def totalled(launch, how, block):
    x, out = torch.zeros(2, block), torch.zeros(2)
    x[:, 0] = torch.tensor([3, 4])
    return launch(total, (2,), x, out, torch.zeros(1, dtype=torch.int32), how, block), out[0]


@pytest.mark.parametrize("block", [4, 1 << 16], ids=["in step", "in turn"])
@pytest.mark.parametrize("how", ["overwrites", "adds", "zeroes first", "expects a barrier"])
def test_races(launch, how, block):
    with pytest.raises(KernelFault, match=r"race at test_triton_checks.py:\d+ .*of out.*an atomic"):
        totalled(launch, how, block)


@pytest.mark.parametrize("how", ["atomic", "locks", "all alike"])
def test_what_is_no_race(launch, how):
    run, result = totalled(launch, how, 4)
    assert result == 7
    assert bool(run.shared_writes) == (how == "all alike")


def tuned(**options):
    configs = [triton.Config({"BLOCK": b}, num_warps=w) for b in (16, 8, 2, 4) for w in (2, 4)]

    @triton.autotune(configs, key=[], **options)
    @triton.jit
    def increment(X, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK != 2)
        i = tl.arange(0, BLOCK)
        tl.store(X + i, tl.load(X + i, mask=i < 8) + 1, mask=i < 8)

    emulator, found = Emulator(), []
    for _ in emulator.configurations():
        x = torch.zeros(8)
        emulator.wrap(increment[(1,)])(x)
        found.append((x.sum().item(), with_remarks("Off", emulator.last.remarks())))
    assert not increment.cache
    return found


def test_every_distinct_configuration_runs_and_is_named():
    found = tuned(restore_value=["X"])
    assert [result for result, _ in found] == [8, 8, 4, 4]
    assert found[3][1].startswith("Off. Autotune configuration of increment: BLOCK=4, num_warps=2")


def test_tuning_spoils_what_is_updated_in_place():
    (first, message), (later, _), *_ = tuned()
    assert (first, later) == (16, 8) and "restore_value" in message


def test_a_compile_error_is_the_kernels_and_names_its_line(launch):
    @triton.jit
    def kernel(X):
        for _ in range(4):
            break

    with pytest.raises(triton.CompilationError, match=r"^test_triton_checks.py:\d+: unsupported"):
        launch(kernel, (1,), torch.ones(1))


def test_a_fault_of_the_interpreter_is_not_the_kernels(launch, monkeypatch):
    from kerneljudge.runtimes.triton import machine, selftest

    launch(copy, (1,), torch.ones(8), torch.ones(8), 8, 8, 0, 8)
    monkeypatch.setitem(machine._RULES, "tt.make_range", lambda op: 1 / 0)
    with pytest.raises(NeedsGpu, match="interpreter failed"):
        launch(copy, (1,), torch.ones(8), torch.ones(8), 8, 8, 0, 8)
    monkeypatch.undo()
    monkeypatch.setitem(machine._RULES, "arith.negf", lambda op, x: x)
    monkeypatch.setitem(machine._RULES, "arith.subf", lambda op, a, b: a + b)
    monkeypatch.setattr(selftest, "failure", selftest.failure.__wrapped__)
    with pytest.raises(NeedsGpu, match="fails its own test, on bfloat16 arithmetic"):
        launch(copy, (1,), torch.ones(8), torch.ones(8), 8, 8, 0, 8)


def test_work_is_limited():
    emulator = Emulator()
    with pytest.raises(TooLarge):
        emulator.wrap(copy[(2**30,)])(torch.ones(8), torch.ones(8), 8, 8, 0, 1024)
    assert emulator.last.work < emulator.work_limit / 100


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU answers")
def test_the_kernel_is_taken_and_not_its_fallback_and_triton_is_restored():
    class Model(torch.nn.Module):
        def forward(self, x):
            y = torch.zeros(8, device=x.device)
            if x.is_cuda and x.device == triton.runtime.driver.active.get_active_torch_device():
                copy[(1,)](x, y, 8, 8, 0, 8)
            return y

    emulator, run = Emulator(), triton.runtime.JITFunction.run
    assert emulator.wrap(Model())(torch.ones(8)).all() and emulator.interpreted
    assert triton.runtime.JITFunction.run is run
    with pytest.raises(RuntimeError, match="0 active drivers"):
        copy[(1,)](torch.ones(8), torch.ones(8), 8, 8, 0, 8)


def test_code_that_chose_the_cpu_as_it_was_imported():
    def portable(x):
        assert x.device == torch.device("cpu")
        copy[(1,)](x, y := torch.zeros(8), 8, 8, 0, 8)
        return y

    def with_fallback(x):
        if not x.is_cuda:
            return x
        assert len(x) == 4
        return portable(x)

    function = Emulator().wrap(portable)
    assert function(torch.ones(8)).all() and function(torch.ones(8)).all()
    with pytest.raises(AssertionError):
        Emulator().wrap(with_fallback)(torch.ones(8))


SCRIPT = """
import sys, torch
from kerneljudge.runtimes.emulation import Emulator
Emulator().wrap(lambda x: x.cuda())(torch.ones(1))
assert "triton" not in sys.modules

def candidate(x):
    global tl, twice, kernel
    import triton, triton.language as tl
    @triton.jit
    def twice(x):
        return x + x
    @triton.jit
    def kernel(X):
        x = tl.load(X + tl.arange(0, 2))
        for _ in tl.static_range(1):
            tl.store(X + tl.arange(0, 2), -twice(x) + x.sum() + tl.max(x))
    kernel[(1,)](x)
    return x.tolist()

for dtype in torch.bfloat16, torch.float16:
    assert Emulator().wrap(candidate)(torch.tensor([1, 2], dtype=dtype)) == [3, 1]
    assert candidate(torch.tensor([1.0, 2])) == [3, 1]  # by Triton's own interpreter
"""


@pytest.mark.slow
def test_triton_imported_late_and_with_its_own_interpreter_on(tmp_path):
    (script := tmp_path / "late.py").write_text(SCRIPT)
    subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def test_memory_follows_the_elements_touched_and_not_their_span(launch):
    @triton.jit
    def first_of_each_row(X, stride, shift):
        row = X + tl.program_id(0).to(tl.int64) * stride
        tl.store(row, tl.load(row + shift * stride * (1 - 2 * tl.program_id(0))) + 1)

    x = torch.frombuffer(mmap.mmap(-1, 1 << 29), dtype=torch.int8).as_strided((2,), (1 << 28,))
    launch(first_of_each_row, (2,), x, 1 << 28, 0)
    tracemalloc.start()
    launch(first_of_each_row, (2,), x, 1 << 28, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.tolist() == [2, 2] and peak < 1 << 24
    with pytest.raises(KernelFault, match="race"):
        launch(first_of_each_row, (2,), x, 1 << 28, 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_products_row_is_the_same_wherever_it_lies_in_its_tile(launch, dtype):
    @triton.jit
    def overlapping(A, B, C):
        rows, k, n = 3 * tl.program_id(0) + tl.arange(0, 16), tl.arange(0, 128), tl.arange(0, 32)
        a, b = tl.load(A + rows[:, None] * 128 + k), tl.load(B + k[:, None] * 32 + n)
        tl.store(C + rows[:, None] * 32 + n, tl.dot(a, b, input_precision="ieee"))

    torch.manual_seed(0)
    a, b, c = torch.randn(37, 128).to(dtype), torch.randn(128, 32).to(dtype), torch.zeros(37, 32)
    assert launch(overlapping, (8,), a, b, c).shared_writes
    torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-4, rtol=1e-4)
