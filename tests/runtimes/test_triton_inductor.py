"""A file in the form that Inductor generates."""

import runpy

import pytest
import torch

import kerneljudge

pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would run it")

GENERATED = """
import torch, triton
from torch._inductor.async_compile import AsyncCompile
from torch._C import _cuda_getCurrentRawStream as get_raw_stream
empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda
async_compile = AsyncCompile()
triton_poi_fused_relu_0 = async_compile.triton('triton_poi_fused_relu_0', '''
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties
triton_helpers.set_driver_to_gpu()
@triton_heuristics.pointwise(
    size_hints={'x': 1024},
    filename=__file__,
    triton_meta={
        'signature': {'in_ptr0': '*fp32', 'out_ptr0': '*fp32', 'xnumel': 'i32', 'XBLOCK': 'constexpr'},
        'device': DeviceProperties('cuda', 0, 132, 90, 9, 65536, 2048, warp_size=32),
        'constants': {}, 'configs': [{}]},
    inductor_meta={'grid_type': 'Grid1D', 'kernel_name': 'triton_poi_fused_relu_0'},
)
@triton.jit
def triton_poi_fused_relu_0(in_ptr0, out_ptr0, xnumel, XBLOCK: tl.constexpr):
    x0 = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:]
    tmp0 = tl.load(in_ptr0 + x0, x0 < xnumel)
    tl.store(out_ptr0 + x0, triton_helpers.maximum(tl.full([1], 0, tl.int32), tmp0), x0 < xnumel)
''', device_str='cuda')
async_compile.wait(globals())

def call(x):
    with torch.cuda._DeviceGuard(0):
        torch.cuda.set_device(0)
        buf0 = empty_strided_cuda((1000,), (1,), torch.float32)
        triton_poi_fused_relu_0.run(x, buf0, 1000, stream=get_raw_stream(0))
    return buf0
"""  # noqa: E501


@pytest.mark.slow
def test_inductors_code_runs_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    (file := tmp_path / "generated.py").write_text(GENERATED)
    with kerneljudge.cuda_means_cpu():
        call = runpy.run_path(str(file))["call"]
    report = kerneljudge.assert_conforms(call, torch.relu, torch.randn(1000))
    assert report.labels == ("interpreted",) and "each of 2 autotune" in str(report)
    with pytest.raises(AssertionError, match="load out of bounds"):
        kerneljudge.assert_conforms(call, torch.relu, torch.randn(999))
