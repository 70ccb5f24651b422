"""What the judge makes of a GPU worker's replies. The worker is scripted."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from kerneljudge.core.records import Verdict
from kerneljudge.errors import InputError, JudgeError
from kerneljudge.judge import remote
from kerneljudge.process import wire
from kerneljudge.process.child import Ended
from kerneljudge.worker import messages as m
from kerneljudge.worker.errors import _who_ran_out

from .fake import GIB

TIMEOUT = 10


@pytest.fixture
def worker(cuda, monkeypatch):
    """Takes each reply with the seconds that it is waited for, and its memories."""

    def scripted(*script, device="cuda:0"):
        replies = iter(script)

        def child(ends, kinds, allowance):
            def receive():
                seconds, reply, *memories = next(replies)
                allowance.left -= seconds
                if allowance.left <= 0:
                    raise Ended(Verdict.TIMEOUT, "not done")
                return reply, memories

            return SimpleNamespace(receive=receive, watched=nullcontext, end=lambda: None)

        monkeypatch.setattr(remote, "Child", child)
        return remote.Worker(SimpleNamespace(fork=lambda: None), device, TIMEOUT)

    return scripted


def returned(result):
    packed, memories = wire.pack((result, (), {}))
    return m.Returned(packed.tree, 0.0), *memories


def test_compiling_and_tuning_are_not_the_kernels_time(worker):
    tuning = [(6, m.Compiled(6))] * 16
    assert worker(*tuning, (6, *returned(3))).answer().outcome.result == 3


@pytest.mark.parametrize("claimed", [6, float("inf"), float("nan")])
def test_a_kernel_cannot_claim_to_compile_for_ever(worker, claimed):
    with pytest.raises(Ended, match="not done"):
        worker(*[(6, m.Compiled(claimed))] * 20, (0, *returned(3))).answer()


def test_a_cpu_worker_gets_no_such_time(worker):
    with pytest.raises(ValueError, match="out of turn"):
        worker((6, m.Compiled(6)), device="cpu").answer()


def test_transfers_are_not_the_kernels_time(worker):
    huge = torch.empty(2 * GIB, dtype=torch.uint8, device="meta")
    scripted = worker(*[(6, returned(3)[0], huge)] * 5)
    assert [scripted.answer().outcome.result for _ in range(5)] == [3] * 5


def test_a_large_answer_is_placed_only_while_it_is_used(worker, monkeypatch):
    places, unpack = [], wire.unpack
    monkeypatch.setattr(remote, "_PLACED_BYTES", 16)
    monkeypatch.setattr(wire, "unpack", lambda t, m, to: places.append(to) or unpack(t, m))
    answer = worker((0, *returned(torch.ones(8)))).answer()
    assert places == ["cpu"]
    assert answer.outcome.result.sum() == 8 and places == ["cpu", "cuda:0"]


@pytest.mark.parametrize(
    ("whose", "free", "raises", "words"),
    [
        ("kernel", 78, Ended, "out of memory"),
        ("kernel", 10, JudgeError, "other processes held 70 GiB of 80 GiB"),
        ("judge", 78, InputError, "the judge's own copies"),
    ],
)
def test_only_a_kernel_with_room_is_blamed_for_memory(cuda, worker, whose, free, raises, words):
    cuda.free = free * GIB
    with pytest.raises(raises, match=words):
        worker((0, m.Raised("CUDA out of memory", "", out_of_memory=whose))).answer()


def test_whose_code_ran_out_of_memory_is_told_by_its_file(tmp_path):
    def who(file, error):
        with pytest.raises(error) as caught:
            exec(compile("raise error", str(file), "exec"), {"error": error})
        return _who_ran_out(caught.value, tmp_path / "kernel")

    assert who(tmp_path / "kernel" / "k.py", torch.OutOfMemoryError) == "kernel"
    assert who(tmp_path / "reference.py", torch.OutOfMemoryError) == "judge"
    assert who(tmp_path / "kernel" / "k.py", RuntimeError) is None


@pytest.mark.parametrize(
    ("error", "raises"),
    [("an illegal memory access was encountered", Ended), ("uncorrectable ECC error", JudgeError)],
)
def test_failing_hardware_is_no_crash_of_the_kernels(worker, error, raises):
    with pytest.raises(raises, match=error):
        worker((0, m.Raised(f"CUDA error: {error}", "", poisoned=True))).answer()
