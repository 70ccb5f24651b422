"""Single instructions, on the operands at which the PTX specification says something."""

import re
import subprocess

import pytest
import torch

from kerneljudge.runtimes.cuda.toolkit import find_nvcc
from kerneljudge.runtimes.ptx.program import Program
from kerneljudge.runtimes.runs import NeedsGpu, Unsupported

from .running import NEEDS_NVCC, call

ONE, TINY, NAN, INF = "0f3F800000", "0f30800000", "0f7FC00000", "0f7F800000"  # TINY is 2^-30
# The result is in h, r or d, of 16, 32 or 64 bits.
CASES = [
    ("add.sat.s32 r, 0x7fffffff, 5", 0x7FFFFFFF),
    ("mul.hi.s32 r, -2, 0x7fffffff", 0xFFFFFFFF),
    ("mul.hi.u64 d, -1, 16", 15),
    ("mul.wide.s32 d, -3, 0x40000000", -3 * 2**30 % 2**64),
    ("mad.wide.u32 d, -1, 2, 3", 2**33 + 1),
    ("mul24.lo.s32 r, 0x1ffffff, 3", 2**32 - 3),
    ("div.s32 r, -7, 2", 2**32 - 3),
    ("rem.s32 r, -7, 2", 2**32 - 1),
    ("div.u32 r, 7, -1", 0),
    ("min.u32 r, -1, 3", 3),
    ("min.s32 r, -1, 3", 2**32 - 1),
    ("add.cc.u32 r, -1, 1; addc.u32 r, 4, 0", 5),
    ("sub.cc.u32 r, 0, 1; subc.u32 r, 4, 0", 3),
    ("mad.lo.cc.u32 r, -1, 1, 1; madc.hi.u32 r, -1, 4, 0", 4),
    ("shl.b32 r, 1, 32", 0),
    ("shr.s32 r, -8, 40", 2**32 - 1),
    ("shr.u32 r, -8, 28", 15),
    ("shf.l.wrap.b32 r, 0xf0000000, 1, 36", 0x1F),
    ("shf.r.clamp.b32 r, 5, 7, 99", 7),
    ("lop3.b32 r, 0xf0, 0xcc, 0xaa, 0xea", 0xEA),
    ("prmt.b32 r, 0x33221180, 0x77665544, 0x8741", 0xFF774411),
    ("bfe.s32 r, 0xf00, 8, 4", 2**32 - 1),
    ("bfe.u32 r, 0xf0000000, 28, 8", 15),
    ("bfi.b32 r, 0xab, 0x11111111, 12, 8", 0x111AB111),
    ("bfind.s32 r, -3", 1),
    ("bfind.u32 r, 0", 2**32 - 1),
    ("clz.b64 r, 1", 63),
    ("brev.b32 r, 6", 0x60000000),
    ("dp4a.s32.u32 r, 0x01ff0203, 0x010102ff, 10", 10 + 3 * 255 + 4 - 1 + 1),
    ("mov.b16 h, 0x1234; mov.b32 r, {h, 0x56}", 0x561234),
    ("mov.b64 d, 0x900000007; mov.b64 {_, r}, d", 9),
    (f"add.rp.f32 r, {ONE}, {TINY}", 0x3F800001),
    (f"sub.rz.f32 r, {ONE}, {TINY}", 0x3F7FFFFF),
    (f"sub.rm.f32 r, {ONE}, {ONE}", 0x80000000),
    (f"fma.rp.f32 r, {TINY}, 0f0D800000, {ONE}", 0x3F800001),
    ("fma.rn.f32 r, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000),  # 2^-46: one rounding
    ("add.rp.f64 d, 0d3FF0000000000000, 0d3000000000000000", 0x3FF0000000000001),
    ("div.rz.f32 r, 1.0, 3.0", 0x3EAAAAAA),
    ("div.approx.f32 r, 0f7F000000, 0f7F000000", 0),
    ("add.ftz.f32 r, 0f00000001, 0f00000001", 0),
    ("mul.ftz.f32 r, 0f80800000, 0.5", 0x80000000),
    (f"add.sat.f32 r, {NAN}, {ONE}", 0),
    (f"max.f32 r, {NAN}, {ONE}", 0x3F800000),
    (f"max.NaN.f32 r, {NAN}, {ONE}", 0x7FFFFFFF),
    ("min.f32 r, 0f00000000, 0f80000000", 0x80000000),
    (f"copysign.f32 r, 0f80000000, {ONE}", 0xBF800000),
    (f"setp.ne.f32 p, {NAN}, {ONE}; selp.b32 r, 1, 2, p", 2),
    (f"setp.ltu.f32 p, {NAN}, {ONE}; selp.b32 r, 1, 2, p", 1),
    ("setp.lt.s32 p|q, 1, 2; setp.eq.or.s32 p, 1, 2, !q; selp.b32 r, 1, 2, p", 1),
    ("set.gt.u32.f32 r, 2.0, 1.0", 2**32 - 1),
    ("mov.b32 r, 0x3c004000; mov.b32 s, 0x3e003e00; set.gt.f16x2.f16x2 r, r, s", 0x3C00),
    ("mov.b32 r, 0x3c00c000; fma.rn.f16x2 r, r, r, r", 0x40004000),
    ("mov.b32 r, 0x3f80c000; neg.bf16x2 r, r", 0xBF804000),
    ("cvt.rni.s32.f32 r, 2.5", 2),
    ("cvt.rmi.s32.f32 r, -0.5", 2**32 - 1),
    (f"cvt.rzi.s32.f32 r, {INF}", 0x7FFFFFFF),
    (f"cvt.rzi.s32.f32 r, {NAN}", 0),
    ("cvt.rzi.u32.f32 r, -3.0", 0),
    ("cvt.sat.s8.s32 r, -300", 2**32 - 128),
    ("cvt.s32.s8 r, 0x180", 2**32 - 128),
    ("cvt.rn.f32.u64 r, -1", 0x5F800000),
    ("cvt.rz.f32.u64 r, -1", 0x5F7FFFFF),
    ("cvt.rn.f16.f32 h, 65520.0", 0x7C00),
    ("cvt.rz.f16.f32 h, 1.0e6", 0x7BFF),
    ("cvt.rn.f16.f32 h, 0f33C00000", 2),  # 1.5 of the least step ties to even
    ("cvt.rn.bf16x2.f32 r, 1.0, -2.0", 0x3F80C000),
    ("cvt.rn.relu.f16x2.f32 r, 1.0, -2.0", 0x3C000000),
    ("cvt.rna.tf32.f32 r, 0f3F801000", 0x3F802000),
    ("cvt.rn.satfinite.e4m3x2.f32 h, 1000.0, -1.0", 0x7EB8),
    ("mov.b16 h, 0x7e01; cvt.rn.f16x2.e4m3x2 r, h", 0x5F001800),
    ("mov.b32 r, 1; { .reg .b32 r; mov.b32 r, 2; }", 1),
    ("mov.b32 r, 0; { L: add.s32 r, r, 1; setp.lt.s32 p, r, 3; @p bra L; } { bra L; L: }", 3),
]


def module(body):
    return (
        ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 out) {\n"
        ".reg .b16 h; .reg .b32 r, s; .reg .b64 d, at; .reg .pred p, q;\n"
        f"ld.param.u64 at, [out];\n{body}\nret;\n}}\n"
    )


def all_cases():
    lines = []
    for index, (text, _) in enumerate(CASES):
        result = re.findall(
            r"\b([hrd])(?:,|\})", text.split(";")[-1] if "{ " not in text else "r,"
        )[0]
        bits = {"h": 16, "r": 32, "d": 64}[result]
        lines.append(
            f"{text}{'' if text.endswith(' }') else ';'} st.b{bits} [at+{8 * index}], {result};"
        )
    return module("\n".join(lines))


def test_instructions_give_the_specified_bits(device):
    out = torch.zeros(len(CASES), dtype=torch.int64)
    call(Program(all_cases()), "k", out, block=1, device=device)
    got = [(text, hex(value % 2**64)) for (text, _), value in zip(CASES, out.tolist(), strict=True)]
    assert got == [(text, hex(due)) for text, due in CASES]


@NEEDS_NVCC
def test_those_cases_are_ptx_that_nvidia_accepts(tmp_path):
    (tmp_path / "k.ptx").write_text(all_cases())
    subprocess.run([find_nvcc(), "-cubin", "-arch=sm_90", "k.ptx"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "text",
    [
        "wgmma.fence.sync.aligned",
        "prmt.b32.f4e r, r, r, r",
        "max.xorsign.abs.f32 r, r, r",
        "max.f32 r, r, r, r",
        "mov.u32 r, %smid",
    ],
)
def test_what_is_not_implemented_is_never_guessed(text):
    with pytest.raises(NeedsGpu, match="cannot be emulated"):
        call(Program(module(f"{text};")), "k", torch.zeros(1))


def test_an_unknown_instruction_that_no_thread_reaches_does_no_harm():
    out = torch.zeros(1, dtype=torch.int32)
    call(Program(module("bra L; wgmma.fence.sync.aligned; L: st.b32 [at], 7;")), "k", out)
    assert out.item() == 7


def test_an_unknown_declaration_is_refused():
    with pytest.raises(Unsupported, match="texref"):
        Program(".global .texref image;")
