"""What a GPU would do with a launch: errors that stand, tensors on the CPU, endless loops."""

import pytest
import torch

from kerneljudge.runtimes.emulation import Emulator
from kerneljudge.runtimes.runs import Endless, NeedsGpu, Refusal

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402


@triton.jit
def limited(BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 64, "too wide")


@triton.jit
def ones(Y, BLOCK: tl.constexpr):
    limited(BLOCK)
    tl.store(Y + tl.arange(0, BLOCK), 1.0)


@pytest.mark.parametrize(
    ("grid", "block", "message"),
    [((1,), (3,), "power of 2"), ((1, 70000), (4,), "larger than CUDA's"), ((1,), (), "BLOCK")],
)
def test_a_failed_launch_stands_though_the_candidate_catches_it(grid, block, message):
    def candidate(x):
        try:
            ones[grid](x, *block)
        except Exception:  # noqa: BLE001
            x.fill_(1)

    with pytest.raises(Exception, match=message) as raised:
        Emulator().wrap(candidate)(torch.zeros(4))
    assert not isinstance(raised.value, Refusal | NeedsGpu)


def test_a_static_assertion_is_a_refusal(launch):
    with pytest.raises(Refusal, match="static_assert failed too wide"):
        launch(ones, (1,), torch.zeros(128), 128)


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(4))


def by_default_on_the_gpu(x):
    with torch.device("cuda"):
        return torch.zeros(4)


def moved_if_need_be(x):
    y = torch.zeros(4)
    return y if y.is_cuda or y.device == x.device else y.to(x.device)


def filled(make):
    def candidate(x):
        ones[(1,)](y := make(x), 4)
        return y

    return Emulator().wrap(candidate)(torch.zeros(4))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.empty(x.shape),
        lambda x: (torch.arange(8) * 2).float()[:4],
        lambda x: torch.empty_like(torch.tensor([1.0] * 4)).to(x.dtype).copy_(x),
        lambda x: x.cpu(),
    ],
)
def test_a_tensor_left_on_the_cpu_cannot_be_launched_on(make):
    with pytest.raises(ValueError, match="argument Y of ones was left on the CPU"):
        filled(make)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.empty(4, device=x.device),
        lambda x: torch.empty(4).cuda(),
        lambda x: torch.empty(4).to(x),
        lambda x: torch.empty(4).type_as(x),
        lambda x: torch.empty(4).to(device="cuda", dtype=x.dtype),
        lambda x: torch.as_tensor(torch.empty(4), device=0),
        lambda x: torch.empty(4, pin_memory=True),
        lambda x: x[torch.arange(4)] * torch.tensor(2.0),
        lambda x: (x.cpu().sum().item(), x)[1],
        lambda x: Weighted().weight,
        by_default_on_the_gpu,
        moved_if_need_be,
    ],
)
def test_a_tensor_that_reached_the_gpu_can(make):
    assert filled(make).tolist() == [1] * 4


def test_a_candidates_own_check_of_devices_fails_as_on_a_gpu():
    def checked(x):
        y = torch.empty(4)
        assert y.device == x.device
        return y

    with pytest.raises(AssertionError):
        filled(checked)


def test_a_backward_pass_may_leave_a_tensor_on_the_cpu_too():
    class Identity(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, incoming):
            ones[(1,)](gradient := torch.empty(4), 4)
            return gradient

    with pytest.raises(ValueError, match="left on the CPU"):
        Emulator().wrap(lambda x: Identity.apply(x).sum().backward())(
            torch.ones(4, requires_grad=True)
        )


@triton.jit
def loop(X, n, how: tl.constexpr):
    i, step, total = 0, 300, 0.0
    if how == "steps over its end":
        while i != n:
            total += tl.load(X + i, mask=i < 4)
            i += 3
    elif how == "forgets to step":
        while i < n:
            tl.store(X + 1, tl.load(X + 1) + 1)
    elif how == "walks away":
        while (i < n) & (2 * i < tl.load(X).to(tl.int32) + 9):
            i -= 1
    elif how == "goes round":
        while i < n:
            i = (i + 1) % 100
    elif how == "has no step":
        for j in range(0, n, n - 1000):
            total += j
    elif how == "waits":
        while tl.atomic_add(X, 0) == 0:
            pass
    elif how == "hits its end":
        while i != n:
            i += 2
    elif how == "turns back":
        while i >= 0:
            i, step = i + step, step - 1
    elif how == "counts in memory":
        while tl.load(X) < n:
            tl.store(X, tl.load(X) + 1)
    elif how == "wraps round":
        while (i + 2) % n != 0:
            i += 1
    tl.store(X + 2, total + i)


@pytest.mark.parametrize(
    "how",
    ["steps over its end", "forgets to step", "walks away", "goes round", "has no step", "waits"],
)
def test_an_endless_loop_is_found_in_a_few_trips(how):
    with pytest.raises(Endless, match=r"loop at test_triton_as_on_a_gpu.py:\d+ .* in program 0"):
        Emulator(work_limit=10**8).wrap(loop[(1,)])(torch.zeros(4), 1000, how)


@pytest.mark.parametrize("how", ["hits its end", "turns back", "counts in memory", "wraps round"])
def test_a_long_loop_is_not_endless(launch, how):
    assert launch(loop, (1,), torch.zeros(4), 1000, how).launches == 1


def test_a_wait_for_a_later_program_needs_a_gpu(launch):
    with pytest.raises(NeedsGpu, match="a program that has not started"):
        launch(loop, (2,), torch.zeros(4), 1000, "waits")
