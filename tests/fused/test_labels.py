import pytest

from fused import KERNELS
from fused.labels import evidence

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_float64_confirms_the_label(kernel):
    holds, text = evidence(kernel)
    assert holds, text
