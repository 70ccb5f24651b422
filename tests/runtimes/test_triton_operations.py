"""The interpreter against PyTorch, operation by operation."""

import linecache
import math

import pytest
import torch

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

N = 256
SPECIAL = [0.0, -0.0, 0.5, 1.5, 2.5, -2.5, 1.0, -1.0, 6e-8, 6e4, math.inf, -math.inf, math.nan]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def floats(dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    values = torch.cat(
        [torch.tensor(SPECIAL), 3 * torch.randn(N - len(SPECIAL), generator=generator)]
    )
    return values[torch.randperm(N, generator=generator)].to(dtype)


def integers(dtype, seed=0):
    limits, generator = torch.iinfo(dtype), torch.Generator().manual_seed(seed)
    values = torch.randint(limits.min, limits.max, (N,), generator=generator, dtype=dtype)
    return torch.where((values == 0) | (values == -1), 3, values)


def operators(x, y, signs):
    return {f"x {sign} y": eval(f"x {sign} y", {"x": x, "y": y}) for sign in signs.split()}


@pytest.fixture
def agrees(launch):
    """Each Triton expression of x and y must give the tensor that it maps to."""

    def agrees(x, y, due, ulps=0):
        # One kernel for all, since compiling is most of the cost.
        outputs = "".join(f", out{n}" for n in range(len(due)))
        lines = [f"def kernel(X, Y{outputs}):\n", f"    i = tl.arange(0, {N})\n"]
        lines += ["    x, y = tl.load(X + i), tl.load(Y + i)\n"]
        lines += [f"    tl.store(out{n} + i, {text})\n" for n, text in enumerate(due)]
        file, space = f"expressions_{hash(tuple(lines))}.py", {"__name__": "expressions"}
        space |= {"tl": tl, "libdevice": libdevice, "first": first}
        linecache.cache[file] = (0, None, lines, file)
        exec(compile("".join(lines), file, "exec"), space)
        results = [torch.empty(N, dtype=value.dtype) for value in due.values()]
        launch(triton.jit(space["kernel"]), (1,), x, y, *results)
        for (text, value), result in zip(due.items(), results, strict=True):
            rtol = ulps * torch.finfo(value.dtype).eps if value.is_floating_point() else 0
            if value.is_floating_point():
                value, result = value.double(), result.double()
            torch.testing.assert_close(
                result,
                value.expand(N),
                rtol=rtol,
                atol=1e-37 if ulps else 0,
                equal_nan=True,
                msg=lambda found, text=text: f"{text}: {found}",
            )

    return agrees


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_arithmetic(agrees, dtype):
    x, y = floats(dtype), floats(dtype, 1)
    due = {
        "x + y": x + y,
        "x - y": x - y,
        "x * y": x * y,
        "x / y": x / y,
        "x % 2": torch.fmod(x, 2),
        "-x": -x,
        "(x * y + x).to(tl.float64)": (x * y + x).double(),
        "x * 0.1": x * torch.tensor(0.1, dtype=dtype),
        "tl.abs(x)": x.abs(),
        "tl.maximum(x, y)": torch.fmax(x, y),
        "tl.minimum(x, y)": torch.fmin(x, y),
        "tl.maximum(x, y, tl.PropagateNan.ALL)": torch.maximum(x, y),
        "tl.minimum(x, y, tl.PropagateNan.ALL)": torch.minimum(x, y),
        "tl.clamp(x, -1, 2)": x.nan_to_num(-1).clamp(-1, 2),
        "tl.clamp(x, -1, 2, tl.PropagateNan.ALL)": x.clamp(-1, 2),
        "tl.where(x < 0, tl.zeros_like(x), x)": torch.where(x < 0, 0, x),
        **operators(x, y, "< <= > >= == !="),
        "x != x": x.isnan(),
    }
    agrees(x, y, due)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integer_arithmetic(agrees, dtype):
    x, y = integers(dtype), integers(dtype, 1) >> 2 | 2
    due = {
        **operators(x, y, "+ - * & | ^ < <= > >= == !="),
        "x // y": torch.div(x, y, rounding_mode="trunc"),
        "x % y": torch.fmod(x, y),
        "x << (y & 7)": x << (y & 7),
        "x >> (y & 7)": x >> (y & 7),
        "~x": ~x,
        "tl.abs(x)": x.abs(),
        "tl.maximum(x, y)": torch.maximum(x, y),
        "tl.minimum(x, y)": torch.minimum(x, y),
        "(x > 9) + (y > 9)": (x > 9) ^ (y > 9),
        "(x > 9) and (y > 9)": (x > 9) & (y > 9),
        "(x > 9).to(tl.float32)": (x > 9).float(),
        **{
            f"x.to(tl.{name})": x.to(getattr(torch, name)) for name in ("int16", "int64", "float32")
        },
    }
    with pytest.warns(UserWarning, match="'and' and 'or'"):
        agrees(x, y, due)


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_casts(agrees, dtype):
    x = floats(dtype) * 40
    whole = x.double().nan_to_num(0).clamp(-(2**31), 2**31 - 1)
    due = {
        **{f"x.to(tl.{str(kind)[6:]})": x.to(kind) for kind in FLOATS},
        "x.to(tl.float8e4nv)": x.float().clamp(-448, 448).to(torch.float8_e4m3fn),
        "x.to(tl.float8e5)": x.float().clamp(-57344, 57344).to(torch.float8_e5m2),
        "x.to(tl.float8e4nv).to(tl.bfloat16)": x.clamp(-448, 448).to(torch.float8_e4m3fn).float(),
        "x.to(tl.int32)": whole.int(),
        "x.to(tl.int1)": x.bool(),
        "x.to(tl.float32).to(tl.int32, bitcast=True) < 0": x.float().signbit(),
        "x.to(tl.float32).to(tl.bfloat16, fp_downcast_rounding='rtz')": (
            (x.float().view(torch.int32) & -65536).view(torch.float32)
        ),
    }
    agrees(x, x, due)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_elementary_functions(agrees, dtype):
    x, y = floats(dtype), floats(dtype, 1)
    x = torch.where(x.abs() == 6e4, 7, x)
    a, b = x.double(), y.double()
    own = "exp2 log log2 sin cos erf sqrt rsqrt floor ceil"
    unary = "exp expm1 log1p log10 tan asin acos atan sinh cosh tanh asinh acosh atanh erfc"
    unary += " erfinv lgamma trunc isnan isinf signbit abs"
    due = {
        **{f"tl.{name}(x)": getattr(torch, name)(a) for name in own.split()},
        **{f"libdevice.{name}(x)": getattr(torch, name)(a) for name in f"{own} {unary}".split()},
        **{
            f"libdevice.{name}(x, y)": getattr(torch, name)(a, b)
            for name in ("pow", "atan2", "hypot", "fmod", "copysign")
        },
        "tl.fma(x, y, x)": a * b + a,
        "libdevice.rint(x)": a.round(),
        "libdevice.round(x)": (a.abs() + 0.5).floor().copysign(a),
        "libdevice.nextafter(x, y)": torch.nextafter(x, y),
        "libdevice.div_rn(x, y)": a / b,
        "libdevice.ldexp(x, i % 9)": torch.ldexp(a, torch.arange(N) % 9),
    }
    due = {text: v.to(dtype) if v.is_floating_point() else v for text, v in due.items()}
    agrees(x, y, due, ulps=1 if dtype == torch.float32 else 200)


def test_exp_is_a_power_of_two_as_on_a_gpu(agrees):
    x = torch.linspace(-80, 80, N)
    agrees(x, x, {"tl.exp(x)": (x * math.log2(math.e)).double().exp2().float()})


def test_directed_rounding_and_bits(agrees):
    x, y = integers(torch.int32), integers(torch.int32, 1)
    bits = [f"{value & 0xFFFFFFFF:032b}" for value in x.tolist()]
    nearest = x.float()
    below = torch.where(nearest.double() > x, nearest.nextafter(torch.tensor(-math.inf)), nearest)
    due = {
        "libdevice.int2float_rd(x)": below,
        "libdevice.float2int_ru(x.to(tl.float32) / 65536)": (nearest / 65536).ceil().int(),
        "libdevice.popc(x)": torch.tensor([text.count("1") for text in bits]),
        "libdevice.clz(x)": torch.tensor([text.index("1") for text in bits]),
        "libdevice.ffs(x)": torch.tensor([32 - text.rindex("1") for text in bits]),
        "libdevice.brev(x)": torch.tensor([int(text[::-1], 2) for text in bits]).int(),
        "libdevice.mulhi(x, y)": (x.long() * y >> 32).int(),
        "libdevice.byte_perm(x, y, 0x5410)": (x & 0xFFFF) | (y << 16),
        "tl.umulhi(x, y)": ((x.long() & 0xFFFFFFFF) * (y.long() & 0xFFFFFFFF) >> 32).int(),
    }
    agrees(x, y, due)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32], ids=str)
def test_reductions_scans_and_shapes(agrees, dtype):
    x, y = (integers(torch.int32) % 5 - 2).to(dtype), integers(torch.int32, 1) % N
    square, flat = x.view(16, 16), "tl.reshape({}, (256,))".format
    due = {
        "tl.sum(x)": x.sum(),
        "x.max()": x.max(),
        "tl.argmin(x, 0)": x.argmin(),
        "tl.xor_sum(y)": torch.tensor(eval("^".join(map(str, y.tolist())))),
        "tl.cumsum(x)": x.cumsum(0),
        "tl.cumsum(x, reverse=True)": x.flip(0).cumsum(0).flip(0),
        "tl.sort(x)": x.sort().values,
        "tl.gather(x, y, 0)": x[y],
        "tl.histogram(y, 256)": torch.bincount(y, minlength=N),
        flat("x.reshape(16, 16).T"): square.T.flatten(),
        flat("x.reshape(16, 16).cumsum(0)"): square.cumsum(0).flatten(),
        flat("x.reshape(16, 16) - x.reshape(16, 16).min(0, keep_dims=True)"): (
            (square - square.amin(0)).flatten()
        ),
        "tl.interleave(x.reshape(128, 2).split()[1], x.reshape(128, 2).split()[0])": (
            x.view(-1, 2).flip(1).flatten()
        ),
    }
    agrees(x, y, due)


@triton.jit
def product(A, B, C, precision: tl.constexpr, accumulator: tl.constexpr):
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    a, b = tl.load(A + i), tl.load(B + i)
    tl.store(C + i, tl.dot(a, b, input_precision=precision, out_dtype=accumulator))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float8_e4m3fn, torch.int8], ids=str)
def test_dot(launch, dtype):
    a, b = (torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)) * 9).to(dtype)
    c = torch.empty(32, 32, dtype=torch.float64)
    launch(product, (1,), a, b, c, "ieee", tl.float64 if dtype == torch.float64 else tl.float32)
    torch.testing.assert_close(c, a.double() @ b.double(), rtol=0, atol=5e-4)


def test_dot_truncates_to_tf32_unless_told_not_to(launch):
    a, c = torch.rand(32, 32), torch.empty(32, 32)
    run = launch(product, (1,), a, torch.eye(32), c, None, tl.float32)
    assert torch.equal(c, (a.view(torch.int32) & -8192).view(torch.float32))
    assert 'input_precision="ieee"' in run.tf32_remark()


def test_dot_scaled(launch):
    @triton.jit
    def kernel(A, S, B, C):
        rows = tl.arange(0, 32)[:, None]
        a = tl.load(A + rows * 16 + tl.arange(0, 16)[None, :])
        i = rows * 32 + tl.arange(0, 32)[None, :]
        tl.store(C + i, tl.dot_scaled(a, tl.load(S + rows), "e2m1", tl.load(B + i), None, "bf16"))

    a, scales = torch.randint(256, (32, 16), dtype=torch.uint8), torch.randint(120, 130, (32, 1))
    b, c = torch.randint(-3, 4, (32, 32)).bfloat16(), torch.empty(32, 32)
    launch(kernel, (1,), a, scales.byte(), b, c)
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    decoded = torch.cat([magnitudes, -magnitudes])[torch.stack([a & 15, a >> 4], -1).long()]
    assert torch.equal(c, (decoded.view(32, 32) * 2.0 ** (scales - 127)) @ b.float())


def test_scalar_arguments_have_a_gpus_types(launch):
    @triton.jit
    def kernel(out, single, double: tl.float64, count, flag, pair, nothing):
        tl.store(out, single)
        tl.store(out + 1, double)
        tl.store(out + 2, count * count)
        tl.store(out + 3, flag)
        tl.store(out + 4, pair[0] + pair[1] if nothing is None else 0)

    out = torch.empty(5, dtype=torch.float64)
    launch(kernel, (1,), out, 0.1, 0.1, 65537, True, (1, 2**40), None)
    assert out.tolist() == [torch.tensor(0.1).item(), 0.1, 2 * 65536 + 1, 1, 2**40 + 1]


@triton.jit
def collatz(n):
    if n == 1:
        return 1
    return tl.where(n % 2 == 0, n // 2, 3 * n + 1)


def test_programs_that_part_ways(launch):
    @triton.jit
    def kernel(out, count):
        p = tl.program_id(0) + tl.num_programs(0) * tl.program_id(1)
        if p >= count:
            return
        n, steps, total = p + 1, 0, tl.zeros((2,), tl.int32)
        while n != 1:
            n = collatz(n)
            steps += 1
        for j in range(p, 0, -3):
            if j % 2 == 0:
                total += j * tl.arange(0, 2)
            else:
                total -= steps
        tl.store(out + 2 * p + tl.arange(0, 2), total)

    def due(p):
        n, steps = p + 1, 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return [sum(-steps if j % 2 else j * k for j in range(p, 0, -3)) for k in (0, 1)]

    out = torch.zeros(29, 2, dtype=torch.int32)
    launch(kernel, (8, 4), out, 29)
    assert out.tolist() == [due(p) for p in range(29)]


@triton.jit
def recurrence(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


def test_a_scan_keeps_the_order_of_its_operands(launch):
    @triton.jit
    def kernel(A, B):
        i = tl.program_id(0) * 16 + tl.arange(0, 16)
        tl.store(B + i, tl.associative_scan((tl.load(A + i), tl.load(B + i)), 0, recurrence)[1])

    a, b = torch.randint(-2, 3, (2, 3, 16))
    due = b.clone()
    for step in range(1, 16):
        due[:, step] += due[:, step - 1] * a[:, step]
    launch(kernel, (3,), a, b)
    assert torch.equal(b, due)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_atomics(launch, dtype):
    @triton.jit
    def kernel(X, sums, most, least, counter, tickets):
        i = tl.program_id(0) * 16 + tl.arange(0, 16)
        x = tl.load(X + i)
        tl.atomic_add(sums + i % 4, x, mask=i >= 4)
        tl.atomic_max(most + i % 4, x)
        tl.atomic_min(least + i % 4, x)
        tl.store(tickets + i, tl.atomic_add(counter + i * 0, 1))

    x = (integers(torch.int32) % 99 - 70).to(dtype).view(-1, 4)
    sums, most, least = (torch.full((4,), start, dtype=dtype) for start in (0, -99, 99))
    counter, tickets = torch.zeros(1, dtype=torch.int32), torch.empty(N, dtype=torch.int32)
    launch(kernel, (16,), x, sums, most, least, counter, tickets)
    assert sums.tolist() == x[1:].sum(0).tolist()
    assert torch.equal(most, x.amax(0)) and torch.equal(least, x.amin(0))
    assert sorted(tickets.tolist()) == list(range(N))


def test_tensor_descriptors_and_tables_of_pointers(launch):
    @triton.jit
    def kernel(source, table):
        pointer = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
        target = tl.make_tensor_descriptor(pointer, [16, 16], [16, 1], [16, 16])
        target.store([0, 0], source.load([16 * tl.program_id(0), 0]))

    x, first, second = torch.randn(20, 16), torch.ones(16, 16), torch.ones(16, 16)
    table = torch.tensor([first.data_ptr(), second.data_ptr()])
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8))
    launch(kernel, (2,), TensorDescriptor.from_tensor(x, [16, 16]), table)
    assert torch.equal(torch.cat([first, second]), torch.cat([x, torch.zeros(12, 16)]))


def test_a_remainder_is_taken_from_the_rounded_quotient(agrees):
    x, y = torch.ones(N), torch.full((N,), 0.1)  # a little over a tenth, so it goes in nine times
    agrees(x, y, {"x % y": (1 - 10 * y.double()).float(), "x % (y / 0)": x})


@triton.jit
def first(a, b):
    return tl.where(a > 0, a, b)


def test_a_reduction_does_not_combine_neighbours_in_order(agrees):
    x = torch.zeros(N)
    x[1], x[2] = 1, 2
    agrees(x, x, {"tl.reduce(x, 0, first)": torch.full((N,), 2.0)})


def test_random_numbers_are_philox(launch):
    @triton.jit
    def kernel(out):
        tl.store(out + tl.arange(0, 1), tl.randint(0, tl.arange(0, 1)))

    out = torch.empty(1, dtype=torch.int32)
    launch(kernel, (1,), out)
    assert out.item() == 0x6627E8D5  # Random123's known answer for a counter and key of zero


@triton.jit
def ordered(a, b):
    if a < b:
        return a, b
    return b, a


def test_map_elementwise_half_atomics_printing_and_assertions(launch, capsys):
    @triton.jit
    def kernel(X, total):
        i = tl.arange(0, 4)
        low, high = tl.map_elementwise(ordered, tl.load(X + i), tl.load(X + 4 + i))
        tl.store(X + tl.arange(0, 8), tl.interleave(low, high))
        tl.atomic_add(total + i * 0, tl.full((4,), 1, tl.bfloat16))
        tl.debug_barrier()
        tl.assume(tl.program_id(0) >= 0)
        tl.device_print("low", low)
        tl.device_assert(high < 8, "too high")

    x, total = torch.tensor([1, 8, 3, 6, 2, 7, 4, 5]), torch.tensor([254.0]).bfloat16()
    launch(kernel, (1,), x, total)
    assert x.tolist() == [1, 2, 7, 8, 3, 4, 5, 6] and total.item() == 256  # 257 rounds down
    assert "low: " in (printed := capsys.readouterr().out) and "[1 7 3 5]" in printed
    with pytest.raises(RuntimeError, match="too high at test_triton_operations"):
        launch(kernel, (1,), x, total, debug=True)
