import threading

import pytest
import torch

from kerneljudge.runtimes.emulation import Emulator, cuda_means_cpu
from kerneljudge.runtimes.runs import NeedsGpu


def test_every_spelling_of_cuda_gives_the_cpu():
    x = torch.ones(3)
    with cuda_means_cpu() as run:
        generator = torch.Generator(device="cuda").manual_seed(3)
        with torch.device("cuda"):
            by_default = torch.ones(3)
        made = [
            by_default,
            torch.ones(3, device="cuda:0"),
            torch.ones(3, device=0),
            torch.ones(3, pin_memory=True).pin_memory(),
            torch.tensor([1.0, 1, 1], device=torch.device("cuda")),
            torch.ones_like(x, device=x.device),
            x.cuda(),
            x.to("cuda", non_blocking=True),
            x.to(device=torch.cuda.current_device()),
            torch.nn.LayerNorm(3).cuda().to("cuda").weight,
        ]
        drawn = torch.randn(3, device="cuda", generator=generator)
        assert isinstance(generator, torch.Generator)
        assert x.is_cuda and x.device.type == "cuda" and x.get_device() == 0
        assert torch.empty(1, device="meta").device.type == "meta"
    assert run.used_cuda
    assert all(tensor.is_cpu and torch.equal(tensor, x) for tensor in made)
    assert torch.equal(drawn, torch.randn(3, generator=torch.Generator().manual_seed(3)))


def test_streams_queries_and_autocast():
    x = torch.ones(2, 2)
    with cuda_means_cpu():
        assert torch.cuda.is_available() and torch.cuda.get_device_capability(x.device) == (9, 0)
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.device(x.device), torch.cuda.stream(side), torch.autocast("cuda"):
            assert (x @ x).dtype == torch.float16
        x.record_stream(side)
        side.record_event().synchronize()
        torch.cuda.synchronize()


def test_nothing_changes_outside_or_in_another_thread():
    def facts():
        return torch.ones(1).is_cuda, torch.cuda.is_available(), torch.Generator, torch.version.cuda

    before, elsewhere, attributes = facts(), [], dict(vars(torch.Tensor))
    with pytest.raises(ZeroDivisionError), cuda_means_cpu() as run:
        thread = threading.Thread(target=lambda: elsewhere.append(facts()))
        thread.start()
        thread.join()
        raise ZeroDivisionError(torch.ones(2).sum())
    assert not run.used_cuda
    assert facts() == elsewhere[0] == before
    assert dict(vars(torch.Tensor)) == attributes


def test_it_holds_in_backward_and_in_a_custom_operator():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, g: g * torch.full((), 2.0, device=g.device))

    library = torch.library.Library("emulation_test", "DEF")
    library.define("ones(Tensor x) -> Tensor")
    library.impl("ones", lambda x: torch.ones(2, device="cuda"), "CUDA")
    x = torch.ones(2, requires_grad=True)
    with cuda_means_cpu():
        Twice.apply(x).sum().backward()
        ones = torch.ops.emulation_test.ones(x.detach())
    assert x.grad.tolist() == [2, 2] and ones.tolist() == [1, 1]
    with pytest.raises(NotImplementedError, match="'CPU' backend"):
        torch.ops.emulation_test.ones(x.detach())


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU answers")
def test_only_code_that_needs_cuda_is_emulated():
    def portable(x):
        assert not x.is_cuda
        return x.to("cuda" if torch.cuda.is_available() else "cpu")

    def insists(x):
        noise = torch.rand(2)
        assert x.is_cuda
        return noise

    emulator = Emulator()
    emulator.wrap(portable)(torch.ones(2))
    assert not emulator.emulated
    torch.manual_seed(0)
    noise = emulator.wrap(insists)(torch.ones(2))
    assert emulator.emulated and not emulator.interpreted
    assert torch.equal(noise, torch.rand(2, generator=torch.Generator().manual_seed(0)))


def test_a_real_gpus_error_is_not_retried_on_the_cpu(monkeypatch):
    def exhausted():
        calls.append(1)
        raise torch.OutOfMemoryError("CUDA out of memory")

    calls = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(torch.OutOfMemoryError):
        Emulator().wrap(exhausted)()
    assert calls == [1]


def test_cuda_named_only_on_a_later_input():
    function = Emulator().wrap(lambda x: x.cuda() + 1 if len(x) else x)
    assert [function(torch.ones(n)).tolist() for n in (0, 0, 1)] == [[], [], [2]]


@pytest.mark.parametrize(
    "line", ["from numba import njit, cuda", "import os, tilelang.language as T", "import cupy"]
)
def test_another_gpu_language_is_untested_though_the_kernel_falls_back(line):
    emulator = Emulator(f"try:\n    {line}\nexcept ImportError:\n    pass")
    emulator.wrap(torch.relu)(torch.ones(2))  # as it loads, or as a reference
    with pytest.raises(NeedsGpu, match="launched no kernel"):
        for _ in emulator.configurations():
            emulator.wrap(torch.relu)(torch.ones(2))
    assert not Emulator("from numba import njit\nimport my_cupy").for_gpu


def test_an_error_inside_such_a_language_is_not_the_kernels():
    space = {"__name__": "tilelang.jit"}
    exec("def launch(): raise ValueError('no target')", space)
    with pytest.raises(NeedsGpu, match="this use of tilelang"):
        Emulator().wrap(lambda: space["launch"]())()
