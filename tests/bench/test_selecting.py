"""Cells, environments and strategies: what is run, where and how."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

GRID = """
    def track_it(size, module): return size
    track_it.params = ([20, 100, 1000], ["numpy", "scipy"])
    track_it.param_names = ["size", "module"]
"""


@pytest.mark.parametrize(
    ("words", "cells"),
    [
        (["--param", "size=100"], [(100, "numpy"), (100, "scipy")]),
        (["--param", "size=1e3,20", "--param", "module=SciPy"], [(20, "scipy"), (1000, "scipy")]),
        (["-t", r"it\(100, 'numpy'"], [(100, "numpy")]),
        (["-t", "20, 'scipy", "--versus", "module=numpy"], [(20, "numpy"), (20, "scipy")]),
    ],
)
def test_selecting_cells(write, bench, words, cells):
    write(GRID)
    (listed,) = json.loads(bench("--list", *words).out)["benchmarks"]
    assert [tuple(cell.values()) for cell in listed["cells"]] == cells


def test_the_last_parameter_runs_across_the_grid(write, command):
    write(GRID)
    lines = [line.split() for line in command("suite").out.splitlines()]
    assert lines[1:3] == [["module"], ["size", "numpy", "scipy"]]
    assert lines[4:7] == [["20", "20", "20"], ["100", "100", "100"], ["1000", "1,000", "1,000"]]


def test_parameters_keep_their_types(write, bench):
    write("""
        def track_it(value): return 1
        track_it.params = [[1, "1", 2.5, None, True, (2, 3), float, lambda: 0, lambda: 1]]
    """)
    values = [row["params"]["param1"] for row in bench().results]
    expected = [1, "1", 2.5, None, True, [2, 3], "float", "<lambda> #8", "<lambda> #9"]
    assert json.dumps(values) == json.dumps(expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-t", "m.track_ti"], "Did you mean m.track_it?"),
        (["-t", "("], "no regular expression"),
        (["--param", "sise=20"], "Did you mean size?"),
        (["--param", "size=7"], "It takes: 20, 100, 1000"),
        (["--param", "size"], "takes NAME=VALUE"),
        (["--versus", "module=numpy,scipy"], "takes one value"),
        (["--measure", "joules"], "cannot measure 'joules'"),
        (["--python", "nowhere/python"], "no such interpreter"),
        (["--timeout", "0"], "--timeout must be seconds"),
        (["--fail-on-regression"], "needs --baseline"),
        (["--baseline", "b", "--processes", "1"], "--processes 2 or more"),
        (["--export", "out.xlsx"], ".jsonl or .csv"),
        (["--plot", "out.png", "--plot-against", "n"], "needs values along a numeric parameter"),
    ],
)
def test_bad_usage_is_named_before_anything_is_stored(write, bench, words, message):
    write(GRID)
    done = bench(*words)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert not Path(".kerneljudge").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("suite/asv.conf.json", "{oops", "asv.conf.json: line 1"),
        ("suite/asv.conf.json", "{}", "is not a folder"),
        ("pyproject.toml", "[tool.kerneljudge.bench]\nrepaet = 3", "Did you mean repeat?"),
        ("pyproject.toml", "[tool.kerneljudge.bench]\nrepeat = -3", "repeat must be a whole"),
    ],
)
def test_bad_configuration_is_named(write, bench, name, text, message):
    write(GRID)
    write(text, name)
    done = bench()
    assert done.status == 2
    assert message in done.err


def test_a_run_that_measures_nothing_is_no_success(write, bench):
    write("def setup(): raise NotImplementedError\ndef time_it(): pass")
    done = bench()
    assert (done.status, done.results[0]["status"]) == (2, "skipped")


def test_flags_beat_attributes_which_beat_the_project(write, command):
    project = "number = 7\nrepeat = 7\nwarmup-time = 0\nenv = {COST = '2'}"
    write(f"[tool.kerneljudge.bench]\n{project}", "pyproject.toml")
    write("""
        def time_it(): spend(int(os.environ["COST"]))
        time_it.number, time_it.repeat, time_it.rounds, time_it.timer = 5, 3, 2, fake
    """)
    (result,) = command("suite", "--json", "--number", "2").results
    assert (result["numbers"], result["samples"]) == ([2, 2], [[2, 2, 2]] * 2)
    assert result["strategy"]["timeout"] == 60
    assert result["strategy"]["origins"] == {
        "number": "flag",
        "repeat": "attribute",
        "processes": "attribute",
        "warmup_time": "project",
    }


def test_another_environment_needs_nothing_installed(write, bench):
    venv.create("bare", symlinks=True)
    write("VALUE = 3", "built_in_place.py")
    write("""
        import importlib.util, sys
        from built_in_place import VALUE
        def track_it():
            assert sys.prefix.endswith("bare") and not importlib.util.find_spec("numpy")
            return VALUE * int(os.environ["FACTOR"].partition("=")[2])
        def time_it(): pass
        def mem_it(): return [1]
    """)
    done = bench("--python", "bare", "--env", "FACTOR=x=5")
    assert (done.status, done.by("name")["track_it"]["value"]) == (0, 15)


def test_neither_the_command_nor_its_worker_imports_torch(write):
    write("import sys\ndef time_it(): assert 'torch' not in sys.modules")
    code = (
        "import sys; from kerneljudge.cli import main; "
        "sys.exit(main(['bench', 'suite', '--repeat', '9']) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
