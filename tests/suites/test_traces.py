import math

import pytest
import torch

from kerneljudge.core.case import CaseRng
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.filling import filled_call
from kerneljudge.formats.aten.traces import DeviceInUse, Shape, Unsupported, parse_call, read_traces
from kerneljudge.numerics.calls import find_operator

CLEAN = """\
Operator: aten.mm.default
cnt: 6, ((T([5, 7], f16), T([7, 3], f16, stride=(1, 7))), {})
Operator: aten.sum.SymInt
cnt: 0, ((T([4, 2], f16), [0], True), {})
"""


def read(tmp_path, text):
    (tmp_path / "trace.txt").write_bytes(text.encode())
    return read_traces([tmp_path / "trace.txt"])


def filled(name, text, dtype=torch.float32):
    return filled_call(find_operator(name), text, dtype, CaseRng(0), "cpu")


def test_every_spelling_of_a_value():
    args, kwargs = parse_call(
        "((T([], 'f32'), T([2, 0], bf16, [0, 1]), [None, -inf, 9223372036854775807], torch.bool),"
        """ {'dtype': f16, 'layout': torch.strided, 'a': 'cuda', 'b': "torch.device('cpu')"})"""
    )
    shapes = Shape((), torch.float32), Shape((2, 0), torch.bfloat16, (0, 1))
    assert args == (*shapes, [None, -math.inf, 2**63 - 1], torch.bool)
    assert (kwargs["dtype"], kwargs["layout"]) == (torch.float16, torch.strided)
    assert {type(kwargs["a"]), type(kwargs["b"])} == {DeviceInUse}


def test_old_names_are_mapped_and_lost_ones_reported(tmp_path):
    lost = "Operator: aten.im2col_backward.default\ncnt: 1, ((T([1], f16),), {})\n"
    sparse = "Operator: aten.relu.default\ncnt: 1, ((), {'layout': torch.sparse_coo})\n"
    trace = read(tmp_path, CLEAN + lost + sparse)
    assert list(trace.lines) == ["aten.mm.default", "aten.sum.dim_IntList"]
    assert "im2col_backward" in trace.warnings[0]
    assert "sparse" in trace.warnings[1]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My model\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("Operator", "OPERATOR").replace("cnt", "Cnt"),
    ],
)
def test_a_trace_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


def test_equal_calls_add_their_counts(tmp_path):
    assert [line.count for line in read(tmp_path, CLEAN * 2).lines["aten.mm.default"]] == [12]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("((__import__('pathlib').Path('ran').touch(),), {})", "cannot read"),
        ("((T([2, -1], f32),), {})", "a tensor is"),
        ("((T([2], f32, stride=(1, 1)),), {})", "one stride"),
        ("((T([99999999, 99999999], f32),), {})", "limit"),
        ("((" + "[" * 50 + "]" * 50 + ",), {})", "nested"),
        ("((" + "-" * 100_000 + "1,), {})", "nested"),
        ("((" + "1, " * 100_000 + "), {})", "limit"),
        ("((T([2], f32),), {}", "never closed"),
        ("T([2], f32)", "expected"),
    ],
    ids=range(9),
)
def test_bad_lines_are_refused_with_their_place(tmp_path, monkeypatch, call, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"line 5: .*{words}"):
        read(tmp_path, f"{CLEAN}cnt: 1, {call}\n")
    assert not (tmp_path / "ran").exists()


def test_a_file_without_calls_is_refused(tmp_path):
    with pytest.raises(InputError, match="not an operator trace"):
        read(tmp_path, "hello\n")


def test_filling_recasts_and_keeps_strides():
    call = filled("mm", "((T([5, 7], f16), T([7, 3], f16, stride=(1, 7))), {})", torch.bfloat16)
    assert [t.dtype for t in call.tensors()] == [torch.bfloat16] * 2
    assert call["mat2"].stride() == (1, 7)


def test_indices_and_saved_statistics_are_valid():
    indices = filled("embedding", "((T([3, 4], f16), T([500], i64)), {})")["indices"]
    assert set(indices.tolist()) == {0, 1, 2}
    x, statistic = "T([6, 8], f16)", "T([6, 1], f32)"
    text = f"(({x}, {x}, [8], {statistic}, {statistic}, None, None, [True, False, False]), {{}})"
    call = filled("native_layer_norm_backward", text)
    torch.testing.assert_close(call["mean"], call["input"].mean(1, keepdim=True))


def test_a_call_past_the_memory_is_refused_before_allocating():
    with pytest.raises(Unsupported, match="GiB"):
        filled("relu", "((T([1000000, 1000000], f32),), {})")


def test_all_real_traces_parse(real_data):
    files = sorted((real_data / "traces").glob("*.txt"))
    lines = [line for f in files for line in f.read_text().splitlines() if line.startswith("cnt")]
    assert len([parse_call(line.partition(", ")[2]) for line in lines]) == 3104
    assert list(read_traces(files).skipped) == ["this PyTorch has no aten.im2col_backward.default."]
