import inspect

import pytest

from kerneljudge.core.records import Source
from kerneljudge.core.sources import MAX_SOURCE_BYTES, write_source
from kerneljudge.errors import InputError
from kerneljudge.formats.aten.folders import folder_name, read_kernels
from kerneljudge.formats.aten.opinfo import samples
from kerneljudge.formats.aten.scaffold import scaffold, stub
from kerneljudge.numerics.calls import find_operator
from kerneljudge.torchapi import schema


def add(root, folder, suffix="_v1", text=""):
    (root / folder).mkdir(exist_ok=True)
    (root / folder / f"{folder}_implementation{suffix}.py").write_text(text)


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("add___Tensor", "aten.add_.Tensor"),
        ("_softmax__default", "aten._softmax.default"),
        ("sum__dim_IntList", "aten.sum.dim_IntList"),
        ("relu", "aten.relu.default"),
        ("__and____Tensor", "aten.__and__.Tensor"),
    ],
)
def test_folder_names(tmp_path, folder, name):
    add(tmp_path, folder)
    assert {n: k.defines for n, k in read_kernels(tmp_path).items()} == {
        name: f"{folder}_kernel_impl"
    }


def test_a_bare_family_stands_for_its_functional_overloads(tmp_path):
    add(tmp_path, "add")
    add(tmp_path, "add__Scalar")
    kernels = read_kernels(tmp_path)
    assert list(kernels) == ["aten.add.Scalar", "aten.add.Tensor"]
    assert "stands for" in kernels["aten.add.Tensor"].notes[0]
    assert kernels["aten.add.Scalar"].defines == "add__Scalar_kernel_impl"


@pytest.mark.parametrize(
    ("folder", "parameters", "overloads"),
    [
        ("where", "condition, x, y", ["Scalar", "ScalarOther", "ScalarSelf", "self"]),
        ("where", "condition, x=None, y=None", ["default"]),
        ("sum", "x, dim, keepdim, dtype=None", ["dim_IntList"]),
        ("sum", "x, dtype", ["default"]),
        ("relu", "x, extra", ["default"]),
    ],
)
def test_a_bare_family_follows_a_kernel_that_needs_more_than_its_default_gives(
    tmp_path, folder, parameters, overloads
):
    add(tmp_path, folder, text=f"def {folder}_kernel_impl({parameters}): pass")
    assert list(read_kernels(tmp_path)) == [f"aten.{folder}.{name}" for name in overloads]


def test_the_highest_attempt_is_taken_unless_one_is_chosen(tmp_path):
    for suffix in ("", "_v1", "_v2", "_v10"):
        add(tmp_path, "relu", suffix)
    (tmp_path / "relu" / "README.md").write_text("notes")
    (latest,), (chosen,) = (read_kernels(tmp_path, attempt).values() for attempt in (None, 2))
    assert latest.source.entry.endswith("_v10.py")
    assert "_v10" in latest.notes[0]
    assert chosen.source.entry.endswith("_v2.py")


def test_a_misspelt_operator_is_kept_as_a_fault(tmp_path):
    add(tmp_path, "rellu")
    assert "aten.relu.default" in read_kernels(tmp_path)["aten.rellu"].fault


def test_an_oversized_kernel_costs_only_itself(tmp_path):
    add(tmp_path, "relu")
    add(tmp_path, "tanh", text="#" * (MAX_SOURCE_BYTES + 1))
    assert [kernel.fault is None for kernel in read_kernels(tmp_path).values()] == [True, False]


def test_one_operators_folder_is_named_as_the_mistake(tmp_path):
    add(tmp_path, "relu")
    with pytest.raises(InputError, match="folder above"):
        read_kernels(tmp_path / "relu")


def test_source_keeps_its_bytes_and_leaves_hidden_files(tmp_path):
    add(tmp_path, "relu")
    files = {"shared.py": b"a = 1\r\n", "relu/fast.so": b"\xff\x00", "relu/.secret.json": b"{}"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    next((tmp_path / "relu").glob("*.py")).write_text("import shared; open('.secret.json')")
    write_source(read_kernels(tmp_path)["aten.relu.default"].source, tmp_path / "copy")
    copied = {name: tmp_path / "copy" / name for name in files}
    assert {n: p.read_bytes() for n, p in copied.items() if p.exists()} == dict(
        [*files.items()][:2]
    )


def test_a_stored_name_cannot_leave_its_folder(tmp_path):
    with pytest.raises(InputError, match="leads out"):
        write_source(Source("a.py", {"../a.py": ""}), tmp_path / "inner")


def test_every_stub_takes_its_operators_arguments():
    for op in map(find_operator, samples("float32", "cpu").operators()):
        defined = {}
        exec(stub(op), defined)
        parameters = inspect.signature(defined[f"{folder_name(str(op))}_kernel_impl"]).parameters
        assert len(parameters) == len(schema(op).arguments)


def test_scaffolding_overwrites_nothing(tmp_path):
    add(tmp_path, "relu__default", text="mine")
    written, kept = scaffold(tmp_path, [find_operator("relu"), find_operator("mm")])
    assert [path.parent.name for path in written] == ["mm__default"]
    assert (kept[0] / "relu__default_implementation_v1.py").read_text() == "mine"
    assert "aten::mm(Tensor self, Tensor mat2)" in written[0].read_text()
