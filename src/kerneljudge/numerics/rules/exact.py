"""Operators that do no arithmetic, or only what IEEE 754 defines to the bit."""

from typing import Any

from kerneljudge.numerics.calls import Call
from kerneljudge.numerics.compare import Mismatch
from kerneljudge.numerics.rules.base import Kind, Rule, register
from kerneljudge.numerics.semantics import placement

MOVEMENT = register(
    """_chunk_cat _conj_physical _efficientzerotensor _local_scalar_dense _unsafe_index
    _unsafe_masked_index _unsafe_view as_strided_scatter block_diag cat channel_shuffle clone
    complex conj_physical constant_pad_nd diag_embed diagonal_backward diagonal_scatter embedding
    eye fill flip full full_like gather im2col index index_fill index_select lu_unpack masked_fill
    masked_scatter masked_scatter_backward masked_select narrow_copy new_full new_ones new_zeros
    ones ones_like pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d
    repeat repeat_interleave replication_pad1d replication_pad2d replication_pad3d roll rot90
    scalar_tensor select_backward select_scatter slice_backward slice_scatter stack take tril
    tril_indices triu triu_indices unsafe_split unsafe_split_with_sizes where zero zeros
    zeros_like upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d max_unpool2d max_unpool3d""",
    Rule(Kind.EXACT, "Values are only moved. All views and their `_copy` forms belong here."),
)
register(
    """amax amin aminmax clamp clamp_max clamp_min copysign fmax fmin hardshrink
    hardshrink_backward hardtanh hardtanh_backward heaviside maximum minimum nan_to_num neg
    nextafter relu sign softshrink_backward threshold threshold_backward ceil floor trunc frac
    frexp unique_consecutive unique_dim""",
    Rule(Kind.EXACT, "The result is an input, a constant, or needs no rounding."),
)
register(
    """_linalg_check_errors all allclose any bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor bucketize count_nonzero eq equal gcd ge gt hash_tensor isin
    isinf isnan isneginf isposinf lcm le logical_and logical_not logical_or logical_xor lt ne
    nonzero nonzero_static searchsorted signbit""",
    Rule(Kind.EXACT, "Comparisons and integers have one right answer."),
)
register(
    "argmax argmin max min",
    Rule(Kind.EXACT, "PyTorch documents that ties go to the first index."),
)
register(
    "_to_copy copy",
    Rule(Kind.EXACT, "A cast rounds to nearest, ties to even, so truncating fails."),
)


def _strides_as_asked(call: Call, got: list[Any], expected: list[Any]) -> Mismatch | None:
    asked = call.get("stride") or call.get("physical_layout") or call.get("memory_format")
    if asked and got[0].numel() and placement(got[0])[1] != placement(expected[0])[1]:
        return Mismatch(f"strides are {got[0].stride()}, due {expected[0].stride()}")
    return None


register(
    "empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize resize_as",
    Rule(Kind.UNINITIALISED, "New memory has no values: metadata only.", check=_strides_as_asked),
)
