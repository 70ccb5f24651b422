"""Kernels through their PTX: those that only it can run, and the interpreter held to it."""

import linecache
import shutil

import pytest
import torch

from kerneljudge.runtimes.runs import KernelFault

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.experimental import gluon  # noqa: E402
from triton.experimental.gluon import language as gl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402

from kerneljudge.runtimes.triton import launch as launching  # noqa: E402
from kerneljudge.runtimes.triton.lowered import run_lowered  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("cc"), reason="PTX is run as C"),
]


def test_inline_assembly_is_run_and_its_accesses_are_checked(launch):
    @triton.jit
    def reversed_bits(X, n, scale):
        i = tl.program_id(0) * 8 + tl.arange(0, 8)
        x = tl.load(X + i, mask=i < n)
        y = tl.inline_asm_elementwise("brev.b32 $0, $1;", "=r,r", [x], tl.int32, True, 1)
        tl.store(X + i, (y * scale).to(tl.int32), mask=i < n)

    x = 1 << torch.arange(20, 30, dtype=torch.int32)
    launch(reversed_bits, (2,), x, 10, 0.5)
    assert x.tolist() == [1 << 10 - n for n in range(10)]
    with pytest.raises(KernelFault, match=r"out of bounds.*tl.load.*offset 10 of X"):
        launch(reversed_bits, (2,), x, 11, 0.5)


def test_an_assertion_that_fails_in_ptx_is_the_kernels(launch):
    @triton.jit
    def kernel(X):
        tl.device_assert(libdevice.popc(tl.load(X)) == 1, "a power of two")

    launch(kernel, (1,), torch.tensor([4]), debug=True)
    with pytest.raises(RuntimeError, match="assertion failed"):
        launch(kernel, (1,), torch.tensor([5]), debug=True)


def test_gluon_is_run(launch):
    @gluon.jit
    def row_sums(X, Y):
        i = gl.arange(0, 256, layout=gl.BlockedLayout([2], [32], [4], [0]))
        gl.store(Y + gl.program_id(0), gl.sum(gl.load(X + gl.program_id(0) * 256 + i), 0))

    x, y = torch.arange(768.0).reshape(3, 256), torch.zeros(3)
    launch(row_sums, (3,), x, y)
    assert torch.equal(y, x.sum(1))


@triton.jit
def last_positive(a, b):
    return tl.where(b > 0, b, a)


# Of x and y, which are 16 by 16. A number is how many ULPs the two may differ by, of the result or
# of 1 if that is more: a GPU approximates these, or sums in another order.
FLOAT = {
    **dict.fromkeys(["x + y", "x - y", "x * y", "x % y", "x * 1e4 % y", "-x", "tl.abs(x)"], 0),
    **dict.fromkeys(["tl.maximum(x, y)", "tl.minimum(x, y)", "tl.clamp(x, -1, 2)"], 0),
    **dict.fromkeys(["tl.where(x < y, x, 1)", "tl.fma(x, y, x)", "x.T", "tl.max(x, 1)"], 0),
    **dict.fromkeys(["tl.argmax(x, 0)", "tl.associative_scan(x, 1, last_positive)"], 0),
    **dict.fromkeys([f"(x * 9).to(tl.{to})" for to in ("int32", "int8", "uint16", "float16")], 0),
    **dict.fromkeys(
        [f"(x * 99).to(tl.{to}).to(tl.float32)" for to in ("bfloat16", "float8e4nv")], 0
    ),
    "x / y": 2,
    "tl.sum(x, 1)": 32,
    "tl.cumsum(x, 0)": 32,
    "tl.dot(x, y)": 64,
}
FUNCTIONS = {
    **dict.fromkeys(["tl.floor(x)", "tl.ceil(x)", "tl.div_rn(x, y)", "tl.sqrt_rn(x * x)"], 0),
    **dict.fromkeys([f"tl.{name}(x)" for name in ("exp", "exp2", "sin", "cos", "erf")], 2),
    **dict.fromkeys([f"tl.{name}(x * x)" for name in ("log", "log2", "sqrt", "rsqrt")], 2),
    **dict.fromkeys(["tl.sigmoid(x)", "libdevice.tanh(x)", "libdevice.expm1(x)"], 4),
    "tl.dot(x, y, input_precision='ieee')": 64,
    "tl.sort(x)": 0,
    "tl.rand(7, i)": 0,
}
INTEGER = dict.fromkeys(
    [
        *(f"x {sign} y" for sign in ["+", "-", "*", "//", "%", "&", "|", "^", "<"]),
        *("x << (y & 7)", "x >> (y & 7)", "x.to(tl.uint32) >> 3", "x.to(tl.int8)", "tl.abs(x)"),
        *("x.to(tl.float32)", "x.to(tl.bfloat16)", "tl.umulhi(x, y)", "tl.sum(x >> 9, 0)"),
        *("tl.cumsum(x >> 9, 1, reverse=True)", "tl.xor_sum(x, 1)", "tl.flip(x, 1)"),
    ],
    0,
)


def kernel_of(expressions):
    """One for all, since compiling is most of the cost."""
    lines = [
        "def kernel(X, Y, Out):\n",
        "    i = 16 * tl.arange(0, 16)[:, None] + tl.arange(0, 16)\n",
        "    x, y = tl.load(X + i), tl.load(Y + i)\n",
        *(f"    tl.store(Out + {256 * n} + i, {text})\n" for n, text in enumerate(expressions)),
    ]
    file = f"lowered_{len(lines)}.py"
    linecache.cache[file] = (0, None, lines, file)
    space = {"__name__": "lowered", "tl": tl, "libdevice": libdevice}
    exec(compile("".join(lines), file, "exec"), space := space | {"last_positive": last_positive})
    return triton.jit(space["kernel"])


@pytest.mark.parametrize(
    ("dtype", "expressions"),
    [
        (torch.float32, FLOAT),
        (torch.float16, FLOAT),
        (torch.bfloat16, FLOAT),
        (torch.float32, FUNCTIONS),
        (torch.int32, INTEGER),
    ],
    ids=["float32", "float16", "bfloat16", "functions", "int32"],
)
def test_the_interpreter_agrees_with_the_real_lowering(launch, monkeypatch, dtype, expressions):
    generator = torch.Generator().manual_seed(0)
    x, y = 2 * torch.randn(2, 16, 16, generator=generator)
    x, y = ((v if dtype.is_floating_point else v * 1e8).to(dtype) for v in (x, y))
    interpreted, lowered = torch.zeros(2, len(expressions), 256, dtype=torch.float64)
    kernel = kernel_of(expressions)
    launch(kernel, (1,), x, y, interpreted, enable_fp_fusion=False)
    monkeypatch.setattr(
        launching, "_interpret", lambda variant, _, *rest: run_lowered(variant, *rest)
    )
    launch(kernel, (1,), x, y, lowered, enable_fp_fusion=False)
    eps = torch.finfo(dtype).eps if dtype.is_floating_point else 0
    differing = [
        (text, (a - b).abs().max().item())
        for (text, ulps), a, b in zip(expressions.items(), interpreted, lowered, strict=True)
        if not torch.allclose(a, b, rtol=ulps * eps, atol=ulps * eps, equal_nan=True)
    ]
    assert not differing and interpreted.any(1).all()
