"""Overruns by one element, through raw addresses as a C kernel makes them."""

import ctypes

import pytest
import torch

import kerneljudge
from kerneljudge.worker.guards.blocks import can_watch_pages

pytestmark = pytest.mark.usefixtures("few_repeats")
FIXED = ("sizes", "finite")


def element(tensor, index):
    return ctypes.c_float.from_address(tensor.data_ptr() + 4 * index)


def doubling(stray):
    def kernel(x):
        x = x.contiguous()
        out = torch.empty_like(x)
        workspace = torch.zeros(5)
        torch.mul(x, 2, out=out)
        stray(x, out, workspace)
        return out

    return kernel


def failure(stray, size=37, **options):
    report = kerneljudge.check(doubling(stray), lambda x: x * 2, (torch.randn(size),), **options)
    assert report.verdict == "wrong"
    return str(report)


def store(tensor, index, value=0.0):
    element(tensor, index).value = value


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        (lambda x, out, _: store(out, len(out)), "wrote 1 element past the end of its result"),
        (lambda x, out, _: store(out, -3), "wrote 3 elements before the start of its result"),
        (lambda x, out, _: store(x, len(x) + 6), "wrote 7 elements past the end of x"),
        (lambda x, out, w: store(w, 5), "1 element past the end of a tensor that it allocated"),
        # What was read from one guard is written to another, or back where it was.
        (
            lambda x, out, _: ctypes.memmove(
                out.data_ptr() + 4 * len(x), x.data_ptr() + 4 * len(x), 4
            ),
            "wrote 1",
        ),
        (lambda x, out, _: store(x, len(x), element(x, len(x)).value * 2), "wrote 1"),
    ],
)
def test_a_stray_write_names_its_tensor_and_distance(stray, message):
    assert message in failure(stray)


@pytest.mark.skipif(
    not can_watch_pages(), reason="this system does not say which pages are touched"
)
@pytest.mark.parametrize("size", [1, 37, 1024])
@pytest.mark.parametrize(
    ("stray", "message"),
    [
        (lambda x, out, _: element(x, len(x)).value, "read 1 element past the end of x"),
        (lambda x, out, _: element(x, len(x) + 10).value, "read 11 elements past the end of x"),
        (lambda x, out, _: element(x, -1).value, "read 1 element before the start of x"),
    ],
)
def test_a_stray_read_is_caught_though_its_value_is_never_used(stray, message, size):
    assert message in failure(stray, size, assume=FIXED)


def test_a_kernel_within_bounds_passes():
    def ends(x, out, workspace):
        store(workspace, 4)
        return len(x) and element(x, len(x) - 1).value + element(x, 0).value

    kerneljudge.check(doubling(ends), lambda x: x * 2, (torch.randn(37),)).require()


def test_assuming_the_layout_keeps_inputs_aligned():
    offsets = set()
    kernel = doubling(lambda x, out, _: offsets.update((x.data_ptr() % 64, out.data_ptr() % 64)))
    kerneljudge.check(kernel, lambda x: x * 2, (torch.randn(37),), assume="contiguous").require()
    assert offsets == {0}


def test_an_allocation_inside_a_custom_operator_is_guarded():
    with torch.library._scoped_library("overruns", "FRAGMENT") as library:
        library.define("double(Tensor x) -> Tensor")
        library.impl("double", doubling(lambda x, out, _: store(out, len(out))), "CPU")
        report = kerneljudge.check(torch.ops.overruns.double, lambda x: x * 2, (torch.randn(9),))
    assert "wrote 1 element past the end of its result" in str(report)


def test_a_guarded_tensor_can_still_be_resized():
    def kernel(x):
        return torch.empty(1).resize_(x.shape).copy_(x * 2)

    kerneljudge.check(kernel, lambda x: x * 2, (torch.randn(9),), assume=FIXED).require()
