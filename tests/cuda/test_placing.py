"""Which code takes a GPU without a flag."""

import pytest

from kerneljudge.judge.runs.placing import _names_cuda

FOR_A_GPU = [
    "torch.randn(3, device='cuda')",
    'x.to("cuda:1")',
    'device = "cuda" if torch.cuda.is_available() else "cpu"',
    "model.cuda()",
    "assert x.is_cuda",
    "side = torch.cuda.Stream()",
    "import triton.language as tl",
    "import cupy",
    "__global__ void twice(float *x)",
]
FOR_A_CPU = [
    "y = x + 1  # or x.cuda()",
    "torch.cuda.manual_seed_all(0)",
    "assert not x.is_cuda",
    "load_inline('own', source, with_cuda=False)",
    "raise ValueError('cuda is not supported')",
]


@pytest.mark.parametrize("line", FOR_A_GPU + FOR_A_CPU)
def test_code_names_cuda_if_it_uses_it(line):
    assert _names_cuda(f"import torch\n{line}\n") == (line in FOR_A_GPU)
