"""Kernels that Triton or nvcc compiles for a real GPU. `make gpu-check` runs these."""

import shutil

import pytest

from .kernels import INLINE, NEEDS_A_DEVICE, TRITON, judge

pytestmark = NEEDS_A_DEVICE


def test_a_triton_kernel_passes(server):
    record = judge(TRITON, server, suite=("opinfo", "stress"))
    assert record.verdict == "pass", record.reason


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_an_inline_extension_passes_from_a_new_build_and_a_cached_one(server):
    assert [judge(INLINE, server).verdict for _ in range(2)] == ["pass", "pass"]
