import pytest
import torch

from kerneljudge import check
from kerneljudge.formats.function.modules import problem_code
from kerneljudge.numerics.formats import set_precision


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_a_reference_may_read_the_tf32_switch_that_its_caller_has_set(precision):
    seen = set()

    def reference(x):
        seen.add(torch.backends.cuda.matmul.allow_tf32)
        return x * 2

    torch.set_float32_matmul_precision(precision)
    try:
        check(lambda x: x + x, reference, torch.randn(8), assume="sizes").require()
        assert torch.get_float32_matmul_precision() == precision and False in seen
    finally:
        set_precision("full")


def test_a_full_gpu_is_no_fault_of_the_reference():
    with pytest.raises(torch.OutOfMemoryError), problem_code("The reference"):
        raise torch.OutOfMemoryError
