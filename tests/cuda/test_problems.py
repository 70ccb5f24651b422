"""Cases for a GPU: their sizes, their memory, and values on which it would assert."""

import pytest
import torch

from kerneljudge.core.case import Case
from kerneljudge.core.records import Task, TaskKey
from kerneljudge.core.settings import Settings
from kerneljudge.formats.aten import cases
from kerneljudge.formats.aten.problem import OperatorProblem
from kerneljudge.formats.aten.traces import Shape, parse_call
from kerneljudge.formats.kernelbench import memory
from kerneljudge.formats.kernelbench.setup import Footprint, Setup
from kerneljudge.inputs import fresh
from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.nested import leaves
from kerneljudge.numerics.tensors import same_bytes
from kerneljudge.torchapi import is_cuda_only

from .fake import GIB

aten = torch.ops.aten


def test_every_shape_for_a_gpu_is_valid_and_large():
    def on_meta(value):
        if isinstance(value, Shape):
            return torch.empty(value.size, dtype=value.dtype, device="meta")
        return list(map(on_meta, value)) if isinstance(value, list | tuple) else value

    listed = cases._built_in_shapes("cuda").lines
    assert {name for name in cases._built_in_shapes("cpu").lines if "cpu" not in name} < set(listed)
    for name, lines in listed.items():
        for line in lines:
            args, kwargs = parse_call(line.text)
            given = on_meta(args)
            held = leaves((given, find_operator(name)(*given, **kwargs)))
            assert sum(t.nbytes for t in held if isinstance(t, torch.Tensor)) > 30 << 20, name


@pytest.mark.parametrize(
    ("inputs", "outputs", "peak", "rows"),
    [(6, 6, 12, 4096), (8, 8, 8, 32768), (16, 0.13, 0.13, 16), (4, 8, 8, 16)],
    ids=["Swish", "L1Norm", "AveragePooling2D", "PointwiseConvolution"],
)
def test_kernelbenchs_largest_problems_fit_on_80_gigabytes(inputs, outputs, peak, rows):
    sizes = (int(size * GIB) for size in (inputs, 0, outputs, peak))
    setup, limit = Setup(footprint=Footprint(*sizes)), memory.gpu_share(78 * GIB)
    assert memory.timing_bytes(setup, "cuda") < limit
    assert 1 < memory.slices_needed(setup, "cuda", limit) <= rows
    assert memory.two_workers_fit(setup, "cuda", limit) == (inputs < 16)
    assert memory.held_bytes(setup, "cuda") > memory.gpu_share(24 * GIB)


def test_a_long_input_gets_fresh_values_from_a_short_pool(monkeypatch):
    monkeypatch.setattr(fresh, "_PERIOD", 1000)
    inputs = fresh.FreshInputs(((torch.ones(100_007),), {}), seed=0)
    first, second = (inputs.draw(number)[0][0].clone() for number in (0, fresh.DRAWS - 1))
    assert (first != second).all() and first.min() >= 0.875 and first.max() < 1
    assert [len(pool) for pool in inputs._pools.values()] == [1000 + fresh.DRAWS]


def test_memories_are_compared_to_their_ends():
    first = torch.zeros((1 << 24) + 5, dtype=torch.uint8)
    second = first.clone()
    assert same_bytes(first, second) and not same_bytes(first, second[: 1 << 24])
    second[-1] = 1
    assert not same_bytes(first, second)


def test_running_out_of_memory_is_no_refusal_of_a_case(monkeypatch):
    def full(call):
        raise torch.OutOfMemoryError("CUDA out of memory")

    problem = OperatorProblem(Task(TaskKey("aten.relu.default", "float32"), None), Settings())
    monkeypatch.setattr(Call, "outcome", full)
    with pytest.raises(torch.OutOfMemoryError):
        problem.expect(Case("opinfo/0", (torch.ones(3),), {}))


def test_an_operator_with_a_cpu_kernel_is_validated_there():
    assert not is_cuda_only(aten.relu.default)
    with torch.library._scoped_library("kerneljudge_test", "DEF") as library:
        library.define("only(Tensor x) -> Tensor")
        library.impl("only", torch.clone, "CUDA")
        assert is_cuda_only(torch.ops.kerneljudge_test.only.default)
