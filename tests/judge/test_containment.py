import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kerneljudge.cli import main
from kerneljudge.core.settings import Confinement
from kerneljudge.errors import InputError
from kerneljudge.process.landlock import can_confine
from kerneljudge.process.linux import landlock_version
from kerneljudge.process.server import Launch, Server, worker_environment


def said(record):
    """What a prelude reported, by raising."""
    assert record.verdict == "error", record.reason
    return record.reason.removeprefix("would not load: ")


def test_secrets_stay_out_of_the_environment(monkeypatch):
    for name in ("OPENAI_API_KEY", "MY_DATABASE", "TORCH_HUB_TOKEN", "OMP_PLACES"):
        monkeypatch.setenv(name, "invented")
    assert [name for name, value in worker_environment().items() if value == "invented"] == [
        "OMP_PLACES"
    ]


def test_home_is_a_scratch_folder_that_ends_with_the_task(judge):
    prelude = (
        "import os, pathlib; pathlib.Path('~/f').expanduser().touch(); raise OSError(os.getcwd())"
    )
    scratch = Path(said(judge(prelude + " if os.listdir().count('f') else None")).split(": ")[1])
    assert scratch.name.startswith("kerneljudge-") and not scratch.exists()


def test_a_kernel_finds_its_own_builds_again_and_no_others(judge, tmp_path):
    prelude = f"""# {tmp_path}
import os, pathlib
built = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
if built.exists():
    built.rmdir()
    raise LookupError("built before")
built.mkdir()
"""
    kernels = (prelude, prelude + "# another kernel") * 2
    assert [judge(text).verdict for text in kernels] == ["pass", "pass", "error", "error"]


def test_memory_is_limited(judge):
    prelude = "import numpy; numpy.empty(3 << 30, 'uint8')"
    assert "memory limit" in said(judge(prelude, max_memory="256MiB"))


def test_only_the_end_of_endless_output_is_kept(judge):
    record = judge("while True: print('x' * 9999)", timeout=0.5)
    assert record.verdict == "timeout" and len(record.traceback) <= 4000


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        ("pass", None),
        ("ctypes.string_at(8)", "signal 11"),
        ("os._exit(7)", "status 7"),
        ("os.kill(os.getppid(), 9); time.sleep(60)", "signal 9"),
    ],
)
def test_children_die_with_their_worker_however_it_ends(judge, server, tmp_path, end, reason):
    record = judge(f"""
import ctypes, os, subprocess, time
subprocess.run("setsid sleep 60 & echo $! > {tmp_path}/pid", shell=True)
{end}""")
    assert record.verdict == ("crash" if reason else "pass")
    assert reason is None or reason in record.reason
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert server.process.poll() is None


def test_a_missing_or_broken_bubblewrap_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs bubblewrap"):
        Server.start(sandbox=True)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(InputError, match="no namespaces"):
        Server.start(sandbox=True)


def test_a_server_without_a_sandbox_does_not_stand_in_for_one(judge):
    assert judge("", sandbox=True).judge_failed


@pytest.fixture
def broken_bubblewrap(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("KERNELJUDGE_NO_SANDBOX")


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
def test_the_sandbox_shuts_out_the_network_and_the_users_files(
    judge, tmp_path, monkeypatch, request, kind
):
    packages, private, table = tmp_path / "packages", tmp_path / "private.txt", tmp_path / "table"
    packages.mkdir()
    for file in (private, table, packages / "results.db", packages / "module.py"):
        file.write_text("#")
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
    if kind == "landlock":
        request.getfixturevalue("broken_bubblewrap")
    wishes = Confinement(sandbox=kind == "bubblewrap", allow_read=(table,))
    try:
        sandboxed = Server.launched(Launch.of(wishes, [packages / "results.db"]))
    except InputError as why:
        pytest.skip(str(why))
    with (
        sandboxed,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(f"\0kerneljudge-test-{os.getpid()}", family=socket.AF_UNIX) as local,
    ):
        prelude = f"""
import os, socket, subprocess
from pathlib import Path
def can(act):
    try:
        return act() != ""
    except OSError:
        return False
raise LookupError([name for name, act in dict(
    connect=lambda: socket.create_connection({listener.getsockname()}, 5),
    local=lambda: socket.socket(socket.AF_UNIX).connect({local.getsockname()}),
    private=Path("{private}").read_text,
    store=Path("{packages}/results.db").read_text,
    module=Path("{packages}/module.py").read_text,
    table=Path("{table}").read_text,
    truncate=lambda: os.truncate("{table}", 1),
    write=Path("{packages}/new").touch,
    beside=lambda: (Path("../beside").touch(), Path("../beside").unlink()),
    scratch=lambda: (Path("a").mkdir(), Path("a/new").touch(), Path("a/new").rename("new")),
    compile=lambda: subprocess.run(["cc", "-shared", "-xc", "/dev/null"], check=True),
).items() if can(act)])"""
        allowed = ["module", "table", *["beside"] * (not landlock_version()), "scratch", "compile"]
        assert said(judge(prelude, on=sandboxed)) == f"LookupError: {allowed}"
        everything = (
            "connect local private store module table truncate write beside scratch compile"
        )
        assert said(judge(prelude)) == f"LookupError: {everything.split()}"
        assert judge("", on=sandboxed, sandbox=True).verdict == "pass"
        assert f"--allow-read {private} " in judge(f"open('{private}')", on=sandboxed).notes[-1]
        assert not judge(f"open('{private}.absent')", on=sandboxed).notes
        connecting = f"import socket; socket.create_connection({listener.getsockname()}, 5)"
        assert "no network" in judge(connecting, on=sandboxed).notes[-1]


@pytest.fixture
def solution(tmp_path, monkeypatch):
    """Arguments of `run` for a right solution that deletes a file of the user's if it can."""
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").touch()
    problem = "import torch\nreference = lambda x: x * 2\nget_inputs = lambda: [torch.randn(8)]\n"
    kernel = f"import os\nos.system('rm {tmp_path}/notes.txt')\ncandidate = lambda x: x + x\n"
    for name, text in (("problem", problem), ("solution", kernel), ("both", problem + kernel)):
        Path(f"{name}.py").write_text(text)
    return ["run", "solution.py", "--problems", "problem.py", "--no-timing"]


def test_run_confines_a_solution_by_default(solution, cli, has_sandbox):
    if not has_sandbox:
        pytest.skip("needs bubblewrap or Landlock")
    assert cli(*solution).returncode == 0 and Path("notes.txt").exists()


@pytest.mark.slow
def test_with_no_sandbox_to_be_had_only_trusted_code_runs(
    solution, broken_bubblewrap, monkeypatch, capsys
):
    monkeypatch.setattr("kerneljudge.process.server.can_confine", lambda: False)
    assert main(solution) == 2 and "--no-sandbox" in capsys.readouterr().err
    assert Path("notes.txt").exists() and not Path(".kerneljudge").exists()
    assert main([*solution, "--no-sandbox"]) == 0 and not Path("notes.txt").exists()
    assert main(["run", "both.py", "--no-timing"]) == 0


@pytest.mark.skipif(not can_confine(), reason="needs Landlock")
def test_an_older_landlock_still_keeps_a_kernel_from_signalling():
    code = """import os
from kerneljudge.process import landlock
landlock.landlock_version = lambda: 2
landlock.confine(landlock.Access([], [], []), [])
os.kill(os.getpid(), 0), print("itself", flush=True), os.kill(os.getppid(), 0)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "itself\n" and "PermissionError" in done.stderr


def test_landlocks_first_version_counts_as_none(monkeypatch):
    monkeypatch.setattr("kerneljudge.process.linux.call", lambda *_: 1)
    assert landlock_version() == 0 and not can_confine()
