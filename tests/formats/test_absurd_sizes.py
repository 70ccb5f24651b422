"""Small files that stand for absurd sizes are refused at once."""

import json

import pytest

from kerneljudge.config import read_toml
from kerneljudge.errors import InputError
from kerneljudge.formats.gpumode.task_file import read_task_file

SQUARES = {f"a{n}": {"type": "expr", "expression": f"a{n - 1} * a{n - 1}"} for n in range(1, 40)}


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_yaml_aliases(tmp_path, level):
    lines = [f"a{n}: &a{n} {level.format(f'*a{n - 1}')}" for n in range(1, 30)]
    (tmp_path / "task.yml").write_text("\n".join(["a0: &a0 {n: 1}", *lines]))
    with pytest.raises(InputError, match="aliases expand it"):
        read_task_file(tmp_path / "task.yml")


def test_a_yaml_alias_within_itself(tmp_path):
    (tmp_path / "task.yml").write_text("files: []\ntests: [&a {n: *a}]")
    with pytest.raises(InputError, match=r"task\.yml"):
        read_task_file(tmp_path / "task.yml")


@pytest.mark.parametrize(("size", "more"), [(10**30, {}), (10**10, {}), (64, SQUARES)])
def test_axes(tmp_path, plan_of, size, more):
    square = {"x": {"shape": ["a0", "a0"], "dtype": "float32"}}
    definition = {"name": "n", "axes": {"a0": {"type": "var"}} | more, "inputs": square}
    definition |= {"outputs": {"y": square["x"]}, "reference": "def run(x): return -x"}
    workload = {"uuid": "w", "axes": {"a0": size}, "inputs": {"x": {"type": "random"}}}
    (tmp_path / "definition.json").write_text(json.dumps(definition))
    (tmp_path / "workload.jsonl").write_text(json.dumps(workload))
    with pytest.raises(InputError, match="larger than any tensor"):
        plan_of("aten", tmp_path)


@pytest.mark.parametrize("value", ["[" * 5000 + "]" * 5000, "9" * 5000], ids=["deep", "long"])
def test_toml(tmp_path, value):
    (tmp_path / "a.toml").write_text(f"a = {value}")
    with pytest.raises(InputError, match=r"a\.toml"):
        read_toml(tmp_path / "a.toml")
