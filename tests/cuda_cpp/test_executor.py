"""Whole kernels as nvcc compiles them: their values, and what is found in the faulty ones."""

import re
from pathlib import Path

import pytest
import torch

from kerneljudge.runtimes.ptx.findings import DeviceAssertion
from kerneljudge.runtimes.runs import Endless, KernelFault, Run, TooLarge

from .running import NEEDS_NVCC, call, compiled

pytestmark = NEEDS_NVCC


def right(name, *arguments, **options):
    call(compiled("right.cu"), name, *arguments, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_math_library_keeps_its_published_accuracy(dtype, device):
    x = (torch.rand(256) * 9).to(getattr(torch, dtype))
    got = x.new_empty(11, 256)
    right(f"library_{dtype}", x, got, block=256, device=device)
    a = x.double()
    due = [a.exp(), a.log(), (a * 2**20).sin(), a.tanh(), a.erf(), a**2.5, a.atan(), a.log1p()]
    due += [a % 0.25, a.rsqrt(), a ** (1 / 3)]
    torch.testing.assert_close(
        got.double(), torch.stack(due), rtol=4 * torch.finfo(x.dtype).eps, atol=0
    )


def test_half_types_round_as_pytorch_does(device):
    x = (torch.randn(512) * torch.logspace(-7, 3, 512)).half()
    y, z = torch.empty_like(x), torch.empty(512, dtype=torch.bfloat16)
    right("halves", x, y, z, block=256, device=device)
    assert y.equal(torch.maximum(x * x, -x)) and z.equal(x.bfloat16())


def test_threads_diverge_and_use_calls_local_and_constant_memory(device):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    out = torch.zeros(40, dtype=torch.int32)
    right("diverging", out, block=40, device=device)
    due = [sum(steps(n + 1) % 4 == i % 4 for n in range(i + 1)) * 10 ** (i % 4) for i in range(40)]
    assert out.tolist() == due


def test_lanes_shuffle_and_vote(device):
    out = torch.zeros(8, 32, dtype=torch.int32)
    right("lanes", out, device=device)
    assert out.T.tolist() == [
        [
            *(i - 3 * (i % 8 >= 3), i + 3 * (i % 16 < 13), i ^ 5, i // 8 * 8 + 1),
            *(0x01010101, 15, 7, 256 if i % 2 else 30),
        ]
        for i in range(32)
    ]


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("sum_by_volatile_warp", 1),
        ("sum_with_idle_loads", 1),
        ("sum_after_an_exit", 1),
        ("sum_in_the_last_block", 4),
        ("sum_under_a_lock", 4),
    ],
)
def test_benign_idioms_pass(name, grid, device):
    x, out = torch.randint(-9, 9, (700,)).float(), torch.zeros(1)
    right(name, x, out, 700, grid=grid, block=64, device=device)
    assert out == x.sum()


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [("float16", 16, 16, 16), ("bfloat16", 8, 32, 16), ("float32", 16, 16, 8)],
)
def test_wmma_multiplies(dtype, m, n, k, device):
    a, b, c = torch.randint(-9, 9, (3, 32, 32)).float()
    due = c.clone()
    due[:m, :n] = 2 * (c[:m, :n] + a[:m, :k] @ (b.T if dtype == "bfloat16" else b)[:k, :n])
    factors = [factor.to(getattr(torch, dtype), copy=True) for factor in (a, b)]
    right(f"wmma_{dtype}", *factors, c, device=device)
    assert c.equal(due)


def test_inline_ptx_multiplies(device):
    a, b = torch.randint(-9, 9, (16, 16)).half(), torch.randint(-9, 9, (16, 8)).half()
    c = torch.empty(16, 8)
    right("by_inline_ptx", a, b, c, 1, device=device)
    assert c.equal(a.float() @ b.float())


def test_a_copy_that_is_not_waited_for_has_not_arrived():
    a, b = torch.ones(16, 16).half(), torch.ones(16, 8).half()
    with pytest.raises(KernelFault, match=r"unset shared memory at right.cu:\d+ .*shared `left`"):
        right("by_inline_ptx", a, b, torch.empty(16, 8), 0)


def test_pointers_may_come_from_memory():
    rows, out = [torch.randn(2), torch.randn(2), torch.randn(1)], torch.empty(3)
    table = torch.tensor([row.data_ptr() for row in rows])
    right("through_a_table", table, out, block=2)
    assert out[:2].tolist() == [rows[0][1], rows[1][1]]
    with pytest.raises(KernelFault, match="thread 2"):
        right("through_a_table", table, out, block=3)


def test_a_store_between_the_elements_of_a_view_is_found():
    whole = torch.zeros(80, dtype=torch.int32)
    strided = torch.empty(0, dtype=torch.int32).set_(whole.untyped_storage(), 0, (40,), (2,))
    with pytest.raises(KernelFault, match="between the elements"):
        right("diverging", strided, block=40)


def test_a_large_launch_is_given_up_early():
    run = Run(work_limit=10**8)
    with pytest.raises(TooLarge):
        right(
            "sum_by_volatile_warp",
            torch.zeros(64),
            torch.zeros(1),
            64,
            grid=10**6,
            block=64,
            run=run,
        )
    assert run.work < 10**7


FAULTS = {
    "past_the_end": r"store out of bounds .* thread 63 of block 0 reaches offset 256 of argument 1",
    "misaligned": "misaligned store",
    "past_shared": "load out of bounds .* byte 256 of the 256 of shared `first`",
    "no_dynamic_shared": "store out of bounds .* byte 0 of the 0 of shared `s`",
    "past_local": "load out of bounds .* thread 4 .* byte 16 of its 16 local",
    "null_pointer": "null, stale or the host's",
    "unset_maximum": "unset shared memory .* thread 63 .* byte 256",
    "no_first_barrier": "race .* thread 1 of block 0 reads .* thread 0 writes it",
    "no_second_barrier": "race .* thread 1 of block 0 reads .* thread 0 writes it",
    "lost_update": "race .* thread 1 of block 0 writes .* thread 0 writes it",
    "between_blocks": "race .* block 1 reads offset 0 .* another block writes it",
    "shift_in_place": "race .* thread 1 of block 0 writes offset 1 .* thread 0 reads it",
    "zeroed_among_atomics": "race .* block 1 updates offset 0 .* another block writes it",
    "zeroed_too_late": "race .* thread 1 of block 0 updates .* thread 0 writes it",
    "barrier_in_a_branch": "divergent barrier",
    "shuffle_in_a_branch": "a barrier that not all threads reach",
    "shuffle_after_an_exit": "thread 4 of block 0 reads lane 20",
    "endless": "never ends",
    "asserting": "assertion failed",
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_at_its_line(name):
    x = torch.rand(256) + 1
    x[254:] = 0
    kind = {"endless": Endless, "asserting": DeviceAssertion}.get(name, KernelFault)
    grid = 2 if "another block" in FAULTS[name] else 1
    with pytest.raises(kind, match=FAULTS[name]) as raised:
        call(compiled("faulty.cu"), name, x, grid=grid, block=64)
    lines = Path(__file__).with_name("faulty.cu").read_text().splitlines()
    number = int(re.search(r"faulty.cu:(\d+)", str(raised.value))[1])
    assert lines[number - 1].endswith(f"// {name}")
