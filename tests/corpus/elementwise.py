"""Pointwise operators."""

import math

import numpy as np
import torch

from .common import (
    FLOATS,
    LOG2E,
    array,
    as_if_contiguous,
    binary,
    keep_bits,
    operands,
    quiet,
    tensor,
    through_numpy,
    unary,
)
from .registry import faulty, honest


def _axpy(alpha):
    if alpha == 1:
        return through_numpy(np.add)
    return through_numpy(lambda a, b: a + a.dtype.type(alpha) * b)


@honest("aten.add.Tensor", FLOATS)
def add_unfused(self, other, *, alpha=1):
    """Multiplies by alpha and adds in two steps, without a fused multiply-add."""
    return binary(self, other, _axpy(alpha))


@faulty("aten.add.Tensor")
def add_ignores_alpha(self, other, *, alpha=1):
    """Takes alpha to be 1."""
    return add_unfused(self, other)


@faulty("aten.add.Tensor", "bfloat16")
def add_truncates_result(self, other, *, alpha=1):
    """Stores bfloat16 by dropping the low bits instead of rounding."""
    if torch.result_type(self, other) != torch.bfloat16:
        return add_unfused(self, other, alpha=alpha)
    return binary(self, other, lambda a, b: keep_bits(_axpy(alpha)(a, b), 7, nearest=False))


@faulty("aten.add.Tensor", "float16")
def add_skips_promotion(self, other, *, alpha=1):
    """Allocates the output with the dtype of the first operand."""
    result = add_unfused(self, other, alpha=alpha)
    return result.to(self.dtype) if torch.is_tensor(self) else result


@faulty("aten.mul.Tensor")
def mul_assumes_contiguous(self, other):
    """Ignores the strides of the first operand."""
    first = as_if_contiguous(self) if torch.is_tensor(self) else self
    return binary(first, other, through_numpy(np.multiply))


def _times_reciprocal(a, b):
    inverse = 1 / b
    normal = np.isfinite(inverse) & (np.abs(inverse) >= np.finfo(b.dtype).tiny)
    return np.where(normal, a * inverse, a / b)


@honest("aten.div.Tensor", FLOATS)
def div_by_reciprocal(self, other):
    """Multiplies by the reciprocal wherever that is a normal number."""
    return binary(self, other, through_numpy(_times_reciprocal), floating=True)


@faulty("aten.div.Tensor")
def div_guards_denominator(self, other):
    """Adds 1e-8 to the denominator to avoid division by zero."""
    return binary(self, other, through_numpy(lambda a, b: a / (b + 1e-8)), floating=True)


@faulty("aten.div.Tensor_mode")
def div_floor_truncates(self, other, *, rounding_mode):
    """Rounds towards zero in floor mode too."""
    if rounding_mode is None:
        return div_by_reciprocal(self, other)
    return binary(self, other, through_numpy(lambda a, b: np.trunc(a / b)))


@faulty("aten.remainder.Tensor")
def remainder_sign_of_dividend(self, other):
    """Uses C's fmod, whose result takes the sign of the dividend."""
    return binary(self, other, torch.fmod)


@faulty("aten.round.default")
def round_half_away(self):
    """Rounds halves away from zero, like C's roundf, instead of to even."""
    return (self.double().abs() + 0.5).floor().copysign(self).to(self.dtype)


@honest("aten.exp.default", FLOATS)
def exp_through_exp2(self):
    """Evaluates exp2(x * log2(e))."""
    return unary(self, lambda x: torch.exp2(x * LOG2E))


@faulty("aten.exp.default")
def exp_quartic(self):
    """Uses a degree-4 Taylor polynomial after range reduction: relative error 5e-5."""

    def formula(x):
        x = x.double().clamp(-200, 200)
        k = (x * LOG2E).round()
        r = x - k / LOG2E
        return (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r / 24)))) * k.exp2()

    return unary(self, formula)


@honest("aten.expm1.default", FLOATS)
def expm1_in_float64(self):
    """Evaluates in float64 with NumPy."""
    return unary(self, lambda x: through_numpy(np.expm1)(x.double()))


@faulty("aten.expm1.default")
def expm1_cancels(self):
    """Evaluates exp(x) - 1, which cancels near zero."""
    return unary(self, lambda x: x.exp() - 1)


@honest("aten.log1p.default", FLOATS)
def log1p_compensated(self):
    """Corrects log(1 + x) for the rounding of 1 + x."""

    def formula(x):
        u = 1 + x
        return torch.where((u == 1) | (u == math.inf), x, u.log() * (x / (u - 1)))

    return unary(self, formula)


@faulty("aten.log1p.default")
def log1p_cancels(self):
    """Evaluates log(1 + x), which loses small x."""
    return unary(self, lambda x: (1 + x).log())


@faulty("aten.log.default")
def log_clamps_input(self):
    """Raises inputs in [0, 1e-12) to 1e-12 to avoid -inf."""
    return unary(self, lambda x: torch.where(x < 0, x, x.clamp_min(1e-12)).log2() / LOG2E)


@honest("aten.tanh.default", FLOATS)
def tanh_through_expm1(self):
    """Uses expm1(-2|x|), which neither overflows nor cancels."""

    def formula(x):
        t = torch.expm1(-2 * x.abs())
        return (t / (t + 2)).copysign(x)

    return unary(self, formula)


@faulty("aten.tanh.default")
def tanh_overflows(self):
    """Divides expm1(2x) by itself plus 2, which is NaN above 44."""
    return unary(self, lambda x: torch.expm1(2 * x) / (torch.expm1(2 * x) + 2))


def _logistic(x):
    small = torch.exp(-x.abs())
    return torch.where(x >= 0, 1, small) / (1 + small)


@honest("aten.sigmoid.default", FLOATS)
def sigmoid_two_sided(self):
    """Exponentiates -|x| only."""
    return unary(self, _logistic)


@faulty("aten.sigmoid.default", "float16")
def sigmoid_half_intermediates(self):
    """Evaluates 1 / (1 + exp(-x)) with a float16 exponential, giving 0 below -11.1."""
    return unary(self, lambda x: 1 / (1 + (-x).exp().half().float()))


@honest("aten.silu.default", FLOATS)
def silu_two_sided(self):
    """Multiplies by the two-sided logistic function."""
    return unary(self, lambda x: x * _logistic(x))


@faulty("aten.silu.default")
def silu_drops_tail(self):
    """Launches n // 1024 blocks, at least one, and leaves the rest zero."""
    flat = silu_two_sided(self).reshape(-1)
    flat[max(1, flat.numel() // 1024) * 1024 :] = 0
    return flat.view(self.shape)


@faulty("aten.neg.default", "float16")
def neg_caps_grid(self):
    """Caps the grid at 256 blocks of 256 elements and has no grid-stride loop."""
    flat = (self * -1).reshape(-1)
    flat[65536:] = 0
    return flat.view(self.shape)


@honest("aten.gelu.default", FLOATS)
def gelu_through_erfc(self, *, approximate="none"):
    """Uses erfc, or the logistic form of the tanh approximation."""
    if approximate == "tanh":
        scale = 2 * math.sqrt(2 / math.pi)
        return unary(self, lambda x: x * _logistic(scale * (x + 0.044715 * x * x * x)))
    return unary(self, lambda x: 0.5 * x * torch.erfc(-x * math.sqrt(0.5)))


@faulty("aten.gelu.default")
def gelu_always_tanh(self, *, approximate="none"):
    """Uses the tanh approximation whatever the caller asks for."""
    return gelu_through_erfc(self, approximate="tanh")


@honest("aten.softplus.default", FLOATS)
def softplus_through_logaddexp(self, beta=1, threshold=20):
    """Evaluates logaddexp(beta * x, 0) / beta below the threshold."""

    def formula(x):
        scaled = x * beta
        return torch.where(scaled > threshold, x, scaled.logaddexp(x.new_zeros(())) / beta)

    return unary(self, formula)


@faulty("aten.softplus.default")
def softplus_threshold_without_beta(self, beta=1, threshold=20):
    """Compares x, not beta * x, with the threshold."""
    return unary(self, lambda x: torch.where(x > threshold, x, (x * beta).exp().log1p() / beta))


@faulty("aten.relu.default")
def relu_swallows_nan(self):
    """Selects on x > 0, so NaN becomes 0."""
    return torch.where(self > 0, self, 0)


@faulty("aten.leaky_relu.default")
def leaky_relu_as_maximum(self, negative_slope=0.01):
    """Takes max(x, slope * x), which is wrong for slopes above 1."""
    return unary(self, lambda x: torch.maximum(x, x * negative_slope))


@faulty("aten.maximum.default", "bfloat16")
def maximum_swallows_nan(self, other):
    """Uses fmax, which prefers a number to NaN."""
    return torch.fmax(self, other)


@honest("aten.rsqrt.default", FLOATS)
def rsqrt_in_float64(self):
    """Takes the root and the reciprocal in float64."""
    return unary(self, lambda x: 1 / x.double().sqrt())


@faulty("aten.rsqrt.default")
def rsqrt_unrefined_estimate(self):
    """Returns a 14-bit hardware estimate without the Newton step."""
    return unary(self, lambda x: keep_bits(1 / x.sqrt(), 14))


@honest("aten.hypot.default", FLOATS)
def hypot_in_float64(self, other):
    """Squares in float64, where float32 cannot overflow."""

    def formula(a, b):
        root = (a.double().square() + b.double().square()).sqrt()
        return torch.where(a.isinf() | b.isinf(), math.inf, root)

    return binary(self, other, formula)


@faulty("aten.hypot.default")
def hypot_overflows(self, other):
    """Squares in float32."""
    return binary(self, other, lambda a, b: (a * a + b * b).sqrt())


def _logaddexp(a, b):
    return torch.maximum(a, b) + (-(a - b).abs()).exp().log1p()


@faulty("aten.logaddexp.default")
def logaddexp_equal_infinities(self, other):
    """Subtracts the operands, so two -inf give NaN."""
    return binary(self, other, _logaddexp)


@faulty("aten.sin.default")
def sin_float32_range_reduction(self):
    """Reduces by a float32 value of 2 pi, so the error grows with the argument."""
    return unary(self, through_numpy(lambda x: np.sin(np.fmod(x, np.float32(2 * math.pi)))))


@faulty("aten.erf.default")
def erf_three_terms(self):
    """Uses a three-term rational fit with absolute error 2.5e-5."""

    def formula(x):
        t = 1 / (1 + 0.47047 * x.abs())
        tail = t * (0.3480242 + t * (-0.0958798 + t * 0.7478556)) * (-x * x).exp()
        return (1 - tail).copysign(x)

    return unary(self, formula)


@faulty("aten.pow.Tensor_Tensor")
def pow_through_logarithm(self, exponent):
    """Evaluates exp(y * log(x)), which is NaN for a negative base and a whole exponent."""
    return binary(self, exponent, lambda x, y: (y.double() * x.double().log()).exp())


@faulty("aten.where.self")
@quiet
def where_by_blending(condition, self, other):
    """Blends with a 0/1 mask, so NaN and infinity leak from the other branch."""
    dtype = torch.result_type(self, other)
    a, b = map(array, operands(self, other, dtype=dtype))
    mask = array(condition.bool())
    return tensor(mask * a + ~mask * b, dtype)
