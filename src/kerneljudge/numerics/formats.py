"""Floating-point formats: spacing, roundoff, and the arithmetic that a result is held to."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from kerneljudge.errors import InputError

# What a user may declare, in the order in which advice tries it:
#   fast-math   an elementary function errs relative to 1 near its zeros, as exp(x) - 1 does
#   split-k     a product may add its partial sums in the half type of the output
#   tf32, bf16  a float32 product may cut its operands to that type
Precision = Literal["full", "fast-math", "split-k", "tf32", "bf16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

HALF_TYPES = (torch.float16, torch.bfloat16)

_EXPONENT_BITS = 0x7FF << 52
_OPERAND_ROUNDOFF = {"tf32": 2.0**-11, "bf16": 2.0**-8}
_MATMUL_PRECISION = {"tf32": "high", "bf16": "medium"}

_HALF_SUMS = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)

# With the few ULPs that any budget allows, this comes to half of float32's 24 bits.
_EXTREME_SLACK = 2.0**10

# Rounding to nearest errs by ulp / sqrt(12), which over a binade averages 0.4 u |x|.
ROUNDING = 0.4


@dataclass(frozen=True)
class Tolerance:
    """What a user has declared. The default is the rules as they stand."""

    precision: Precision = "full"
    ulp_limit: float | None = None  # replaces an operator's rule
    slack: float = 1.0  # multiplies a function's float32 noise, and never an operator's rule
    extreme: bool = False  # the judge invented this input, to look for breakage

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be one of {PRECISIONS}, not {self.precision!r}")
        if not isinstance(self.slack, int | float) or not 1 <= self.slack < math.inf:
            raise InputError(f"slack must be a finite number, 1 or more, not {self.slack!r}")

    @property
    def operand_u(self) -> float:
        return _OPERAND_ROUNDOFF.get(self.precision, 0.0)

    @property
    def noise_factor(self) -> float:
        return max(self.slack, _EXTREME_SLACK) if self.extreme else self.slack


AS_DERIVED = Tolerance()


@dataclass(frozen=True)
class Arithmetic:
    """How a competent kernel works towards a result of type `result`."""

    result: torch.dtype
    precision: Precision = "full"
    half_operands: bool = False  # a product may take them in a half type, though its result is wide
    slack: float = 1.0  # will multiply the noise; a rule leaves its worst cases out of that
    output: torch.dtype | None = None  # the half type that the function ends in, under `split-k`

    @property
    def working(self) -> torch.dtype:
        """Narrow types compute in float32, and round at the operator's edge."""
        return torch.float64 if self.result.to_real() == torch.float64 else torch.float32

    @property
    def narrow(self) -> bool:
        return self.result.to_real() != self.working

    @property
    def u(self) -> float:
        return roundoff(self.working)

    @property
    def stored_u(self) -> float:
        """The roundoff of an intermediate that passes through memory of the result's type."""
        return roundoff(self.result) if self.narrow else 0.0

    @property
    def operand_u(self) -> float:
        """The roundoff of a product's operands, where a lower precision is declared."""
        lower = _OPERAND_ROUNDOFF.get(self.precision, 0.0)
        return lower if self.working == torch.float32 and lower > roundoff(self.result) else 0.0

    @property
    def partial_u(self) -> float:
        """The roundoff of a product's partial sums, where `split-k` is declared."""
        half = self.result if self.narrow else self.output
        return roundoff(half) if self.precision == "split-k" and half in HALF_TYPES else 0.0

    @property
    def tensor_cores(self) -> bool:
        return self.narrow or self.half_operands or self.operand_u > 0

    def ulp(self, value: Tensor) -> Tensor:
        return ulp(value, self.working)


def roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype.to_real()).eps / 2


def ulp(value: Tensor, dtype: torch.dtype) -> Tensor:
    """The spacing of `dtype` at each float64 value; constant below the normals and past the top."""
    limits = torch.finfo(dtype.to_real())
    size = value.abs().clamp_(limits.smallest_normal, limits.max)
    return size.view(torch.int64).bitwise_and_(_EXPONENT_BITS).view(torch.float64).mul_(limits.eps)


def in_ulps(got: complex, truth: complex, dtype: torch.dtype) -> float:
    """One number's error over its `ulp`, without the cost of a tensor for each step."""
    error, size = (math.hypot(number.real, number.imag) for number in (got - truth, truth))
    limits = torch.finfo(dtype.to_real())
    _, exponent = math.frexp(min(max(size, limits.smallest_normal), limits.max))
    return error / math.ldexp(1.0, exponent - 1) / limits.eps


def would_round(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.to(dtype) != values


def would_cut(values: Tensor, u: float) -> bool:
    """Whether any value has more bits than a format of this roundoff holds."""
    return values.is_complex() or bool((widen(values).frexp().mantissa / u % 1 > 0).any())


def wide_type(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def widen(value: Any) -> Any:
    """A tensor or dtype at double precision. Integers are never cast."""
    if isinstance(value, Tensor):
        return value.to(wide_type(value.dtype))
    return wide_type(value) if isinstance(value, torch.dtype) else value


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def set_precision(precision: Precision) -> None:
    """Let PyTorch's own products use this precision and no lower; cuDNN defaults to TF32."""
    torch.set_float32_matmul_precision(_MATMUL_PRECISION.get(precision, "highest"))
    torch.backends.cudnn.allow_tf32 = precision in _MATMUL_PRECISION
    # The switches above only defer to this one, which may have been left on TF32.
    torch.backends.fp32_precision = "ieee"  # type: ignore[attr-defined]
    # cuBLAS may by default keep a deep product's partial sums in a half type, as no reference does.
    for name in _HALF_SUMS:
        setattr(torch.backends.cuda.matmul, name, False)


class _MatmulSwitch:
    """The older switch for products, as an attribute like the others."""

    precision = property(
        lambda _: torch.get_float32_matmul_precision(),
        lambda _, value: torch.set_float32_matmul_precision(value),
    )


_OLDER_SWITCH = _MatmulSwitch()


@contextmanager
def full_precision() -> Iterator[None]:
    """For a reference: no TF32, and no partial sums in a half type, whatever the caller has set."""
    backends: Any = torch.backends
    products = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    products += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    wanted: list[tuple[Any, str, Any]] = [(each, "fp32_precision", "ieee") for each in products]
    wanted += [(backends.cuda.matmul, name, False) for name in _HALF_SUMS]
    changes = [
        (owner, name, value, now)
        for owner, name, value in wanted
        if (now := getattr(owner, name)) not in (value, "none")
    ]
    # PyTorch refuses to read an older switch unless it agrees with these, and references do.
    with suppress(RuntimeError):
        if backends.cudnn.allow_tf32:
            changes.insert(0, (backends.cudnn, "allow_tf32", False, True))
    with suppress(RuntimeError):
        if (older := _OLDER_SWITCH.precision) != "highest":
            changes.insert(0, (_OLDER_SWITCH, "precision", "highest", older))
    try:
        for owner, name, value, _ in changes:
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, _, before in changes:
            setattr(owner, name, before)


def raise_machine_fault(error: BaseException) -> None:
    """Call where an error would be read as a refusal: a lack of memory is none."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError | torch.AcceleratorError):
        raise error
    if isinstance(error, RuntimeError) and "can't allocate memory" in str(error):
        raise MemoryError(str(error)) from error  # the CPU's allocator has no type of its own
