"""Two sides in processes that take turns: a commit, another installation, another benchmark."""

import json
import os
import random
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import psutil
import pytest

from kerneljudge.bench import against, building
from kerneljudge.bench.measurement import is_unclear
from kerneljudge.stats.change import paired_change

pytestmark = pytest.mark.slow

TWICE = ("--processes", "2")
SUITE = """
    import mylib
    timer, number, repeat, warmup_time = fake, 1, 4, 0
    def time_it(cell):
        log(mylib.__version__, cell)
        spend(mylib.COSTS[cell])
    time_it.params, time_it.param_names = ["same", "worse", "better"], ["cell"]
"""
OLD = "__version__, COSTS = '1', dict(same=1, worse=1, better=1)"
NEW = "__version__, COSTS = '2.0', dict(same=1, worse=1.05, better=0.5)"


def git(*words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *who, *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def commit(write):
    git("init", "--quiet")

    def commit():
        git("add", "--all")
        git("commit", "--quiet", "--message", "Save")

    return commit


def verdicts(done):
    return {cell: row["change"]["verdict"] for cell, row in done.by("cell").items()}


def test_the_working_tree_is_compared_with_a_commit(write, commit, bench, command, logged):
    write(OLD, "src/mylib/__init__.py")
    commit()
    write(NEW, "src/mylib/__init__.py")
    write(SUITE)  # the commit has no suite
    write("COSTS = None", "site-packages/mylib/__init__.py")
    flags = ["--env", "PYTHONPATH=site-packages", "--fail-on-regression", *TWICE]
    done = bench("--against", "HEAD", *flags)
    assert verdicts(done) == {"same": "no change", "worse": "regressed", "better": "improved"}
    assert done.status == 1
    worse = done.by("cell")["worse"]
    assert worse["change"]["value"] == pytest.approx(0.05)
    assert (worse["before"]["project"]["version"], worse["project"]["version"]) == ("1", "2.0")
    assert "1 regressed, 1 improved, 1 no change" in done.err
    assert len(git("worktree", "list").splitlines()) == 1

    timed = [line.split() for line in logged()[6:24]]  # the first pair's, after its opening calls
    pairs = list(zip(timed[::2], timed[1::2], strict=True))
    assert all(one[1] == other[1] and one[0] != other[0] for one, other in pairs)

    gate = ("--show", "latest", "--fail-on-regression", "--threshold")
    assert [command(*gate, size).status for size in ("4%", "0.06", "10")] == [1, 0, 0]
    assert "could mean 1.1% or 10%" in command(*gate, "1.1").err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_nothing_in_the_repository(write, commit, cli, tmp_path_factory, number):
    write(f"def time_it(): os.kill(os.getppid(), {number}); os._exit(0)")
    commit()
    before, scratch = set(Path(".git").rglob("*")), tmp_path_factory.mktemp("scratch")
    done = cli("bench", "suite", "--against", "HEAD", env=os.environ | {"TMPDIR": str(scratch)})
    assert done.returncode in (128 + number, -number)
    assert set(Path(".git").rglob("*")) == before
    assert number == signal.SIGKILL or not any(scratch.iterdir())
    processes = psutil.process_iter(["cmdline"])
    workers = [each for each in processes if str(scratch) in " ".join(each.info["cmdline"] or ())]
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_commit_s_tree_has_its_tags_and_submodules(write, commit, tmp_path):
    with chdir(write("old", "inner/file.txt").parent):
        git("init", "--quiet")
        commit()
    git("submodule", "add", "./inner")
    git("submodule", "absorbgitdirs")
    commit()
    git("tag", "v1")
    write("new", "inner/file.txt")
    against._check_out(tmp_path, git("rev-parse", "HEAD").strip(), tmp_path / "tree")
    assert git("-C", "tree", "describe", "--tags", "--dirty") == "v1\n"
    assert [Path(top, "inner/file.txt").read_text() for top in ("tree", ".")] == ["old", "new"]


def test_a_suite_that_holds_its_own_code_is_the_commit_s(write, commit, bench):
    suite = "timer, number, repeat, warmup_time = fake, 1, 2, 0\ndef time_it(): spend({})\n"
    write(suite.format(1))
    commit()
    write(suite.format(2) + "def track_new(): return 1")
    done = bench("--against", "HEAD", "--threshold", "150%", *TWICE)
    change = done.by("name")["time_it"]["change"]
    assert (change["value"], change["verdict"]) == (pytest.approx(1), "within noise")
    assert "the source of m.time_it changed" in done.warnings
    assert "has no benchmark m.track_new" in done.warnings


def test_a_cell_that_crashes_for_the_commit_costs_only_itself(write, commit, bench):
    write(f"{OLD}\ncalls = 0\nclass Costs(dict):\n def __getitem__(self, cell):\n  global calls\n"
          "  calls += cell == 'same'\n  if calls == 3: os._exit(9)\n  return 1\nCOSTS = Costs()",
          "mylib.py")  # fmt: skip
    write(SUITE)
    commit()
    write(NEW, "mylib.py")
    done = bench("--against", "HEAD", "--processes", "3")
    assert done.by("cell")["same"]["change"] is None
    worse = done.by("cell")["worse"]
    assert (worse["change"]["verdict"], len(worse["before"]["samples"])) == ("regressed", 3)
    assert "(cell=same) is not compared" in done.warnings and "status 9" in done.warnings


def test_the_suite_s_commands_build_both_trees_and_leave_the_user_s_alone(write, commit, bench):
    install = "import shutil, site; shutil.copy('made.py', site.getsitepackages()[0] + '/mylib.py')"
    commands = {
        "benchmark_dir": "suite",
        "build_command": "NAME=made.py sh -c 'cp mylib.in $NAME'",
        "install_command": [f'in-dir={{build_dir}} python -c "{install}"'],
    }
    write(json.dumps(commands), "asv.conf.json")
    write(OLD, "mylib.in")
    write("import rich\n" + SUITE.replace("\n    ", "\n"))  # the user's packages stay in sight
    commit()
    write(NEW, "mylib.in")
    assert verdicts(bench("--against", "HEAD", *TWICE))["worse"] == "regressed"
    assert not Path("made.py").exists()
    write(json.dumps(commands | {"build_command": "sh -c 'echo oops; exit 3'"}), "asv.conf.json")
    done = bench("--against", "HEAD")
    assert (done.status, "ended with status 3:\noops" in done.err) == (2, True)


def test_only_a_project_with_extensions_or_commands_is_built(write):
    write("[project]", "pyproject.toml")
    assert not building.needs_build(Path(), {})
    write("setup(ext_modules=[])", "setup.py")
    assert building.needs_build(Path(), {})


def test_code_of_the_working_tree_on_both_sides_is_refused(write, commit, bench):
    write(OLD, "odd/place/mylib.py")
    write(
        f"import sys; sys.path.append({str(Path('odd/place').absolute())!r})", "suite/__init__.py"
    )
    write(SUITE)
    commit()
    done = bench("--against", "HEAD")
    assert (done.status, "mylib.py from the working tree" in done.err) == (2, True)
    assert "no such commit" in bench("--against", "nowhere").err


def test_two_installations_are_compared(write, bench):
    write(OLD, "old/mylib.py")
    write(NEW, "mylib.py")
    write(SUITE)
    python = write(
        f'#!/bin/sh\nPYTHONPATH={Path("old").absolute()} exec {sys.executable} "$@"',
        "env/bin/python",
    )
    python.chmod(0o755)
    assert verdicts(bench("--against", "env", *TWICE))["better"] == "improved"


def test_an_installed_copy_is_named_and_gets_no_commit(write, commit, bench):
    write(NEW, "mylib/__init__.py")
    write(OLD, "site-packages/mylib/__init__.py")
    write(SUITE)
    commit()
    done = bench("--env", "PYTHONPATH=site-packages", "--env", "MKL_NUM_THREADS=3")
    row = done.results[0]
    assert "NOT THE CHECKOUT: the benchmarks import mylib 1 from" in done.warnings
    assert (row["commit"], row["project"]["in_checkout"]) == (None, False)
    assert row["project"]["path"].endswith("site-packages/mylib")
    assert (row["threads"]["MKL_NUM_THREADS"], "python" in row["versions"]) == ("3", True)
    done = bench()
    assert "CHECKOUT" not in done.warnings
    assert done.results[0]["commit"] == git("rev-parse", "HEAD").strip()


def test_two_benchmarks_are_paired_by_name_and_audited(write, bench):
    write("""
        import random
        timer, number, repeat, warmup_time = fake, 1, 3, 0
        def time_theirs(n): spend(4 * n)
        def time_ours(size):
            random.sample(range(20000), 20000)
            spend(size)
        time_theirs.params, time_theirs.param_names = [3, 2, 1], ["n"]
        time_ours.params, time_ours.param_names = [1, 2], ["size"]
    """)
    done = bench("-t", "ours", "--versus", "time_theirs", *TWICE)
    ours = [row for row in done.results if row["name"] == "m.time_ours"]
    assert [round(row["speedup"]["value"], 9) for row in ours] == [4, 4]
    assert {(row["versus"], row["speedup"]["verdict"]) for row in ours} == {
        ("m.time_theirs", "faster")
    }
    assert "m.time_ours(size=1) spends" in done.warnings
    assert "could be any of" in bench("--versus", "time_").err


def test_only_an_unclear_cell_gets_more_pairs(write, bench, monkeypatch):
    write("""
        from functools import cache
        timer, number, repeat, warmup_time = fake, 1, 2, 0
        @cache
        def luck():
            with open("started", "a") as file:
                file.write("x")
                return 0.8 if file.tell() % 2 else 1.3
        def time_a(how): spend(1)
        def time_b(how): spend(1 if how == "steady" else luck())
        time_a.params = time_b.params = ["steady", "scattered"]
    """)
    counts = {"_LEAST_TIMED": 2, "_AT_A_TIME": 1, "_TO_COMPARE": 3, "_QUICK_SECONDS": 1e9}
    for name, count in counts.items():
        monkeypatch.setattr(f"kerneljudge.bench.measurement.{name}", count)
    rows = bench("--versus", "time_a").results
    assert [len(row["samples"]) for row in rows if row["speedup"]] == [2, 3]


def gate(rng, slowdown, spread):
    """One comparison, whose pairs of processes scatter by `spread` and are now and then far out."""
    logs = []
    while len(logs) < 8 or (len(logs) < 24 and is_unclear(logs, 0.01)):
        logs += [rng.gauss(slowdown, spread * rng.choice([1] * 19 + [4])) for _ in range(4)]
    return paired_change(logs).verdict


@pytest.mark.parametrize("spread", [0.005, 0.03])
def test_the_gate_rarely_cries_wolf_and_catches_five_percent(spread):
    rng = random.Random(0)
    assert sum(gate(rng, 0, spread) in ("regressed", "improved") for _ in range(400)) <= 8
    assert sum(gate(rng, 0.0488, spread) == "regressed" for _ in range(100)) >= 90
