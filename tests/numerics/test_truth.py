"""The float64 truth of the elementary functions, against 50-digit arithmetic."""

import mpmath
import pytest
import torch

from kerneljudge.numerics.calls import Call, find_operator
from kerneljudge.numerics.formats import Arithmetic, in_ulps, ulp
from kerneljudge.numerics.rules import rule_for
from kerneljudge.numerics.rules.base import TABLE, Kind
from kerneljudge.numerics.truth import evaluate, promote

SAME_NAME = "sqrt exp expm1 log log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh "
SAME_NAME += "acosh atanh erf erfc erfinv atan2 hypot"
EXACT = {name: getattr(mpmath, name) for name in SAME_NAME.split()} | {
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "log2": lambda x: mpmath.log(x, 2),
    "exp2": lambda x: mpmath.power(2, x),
    "pow.Tensor_Tensor": mpmath.power,
    "ldexp.Tensor": lambda x, y: x * mpmath.power(2, y),
    "angle": mpmath.arg,
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "silu": lambda x: x / (1 + mpmath.exp(-x)),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "softplus": lambda x: x if x > 20 else mpmath.log1p(mpmath.exp(x)),
}


def test_every_elementary_rule_is_covered():
    elementary = {name for name, rule in TABLE.items() if rule.kind == Kind.ELEMENTARY}
    assert elementary <= {name.partition(".")[0] for name in EXACT}


@pytest.mark.parametrize("name", EXACT)
def test_truth_is_within_a_millionth_of_a_float32_ulp(name):
    op, generator = find_operator(name), torch.Generator().manual_seed(0)
    count = 2 if name.partition(".")[0] in ("atan2", "hypot", "pow", "ldexp") else 1
    sizes = torch.logspace(-12, 1.5, 300)
    args = tuple(torch.randn(300, generator=generator) * sizes for _ in range(count))
    call = Call(op, args)
    truth = evaluate(rule_for(call), promote(call), Arithmetic(torch.float32))
    real = truth.isfinite() & (truth.abs() < 1e38)
    assert int(real.sum()) >= 10
    with mpmath.workdps(50):
        rows = zip(*(x[real].tolist() for x in args), truth[real].tolist(), strict=True)
        errors = [float(abs(EXACT[name](*map(mpmath.mpf, xs)) - y)) for *xs, y in rows]
    assert (
        torch.tensor(errors, dtype=torch.float64) / ulp(truth[real], torch.float32)
    ).max() < 1e-6


@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.complex64]
)
def test_one_number_has_the_ulp_that_it_has_in_a_tensor(dtype):
    powers = torch.arange(-1070, 1020, 7, dtype=torch.float64).exp2()
    truths = torch.cat([powers, powers * -1.9, powers.nextafter(powers * 0), powers[:1] * 0])
    truths = truths * (1 + 1j) if dtype.is_complex else truths
    due = (truths * 1.5 - truths).abs() / ulp(truths, dtype)
    found = [in_ulps(truth * 1.5, truth, dtype) for truth in truths.tolist()]
    assert found == pytest.approx(due.tolist(), rel=1e-12, abs=1e-300)
