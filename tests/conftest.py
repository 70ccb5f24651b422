import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

# Tests run side by side, and spinning thread pools would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
QUICK_TIMING = Path(__file__).parent / "quick_timing"
runpy.run_path(str(QUICK_TIMING / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(QUICK_TIMING)])
)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"server", "cli"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def own_temporary_folder(tmp_path_factory):
    """Timing takes a lock, and tests that run side by side must not queue for it."""
    with pytest.MonkeyPatch.context() as patch:
        folder = str(tmp_path_factory.mktemp("tmp"))
        patch.setenv("TMPDIR", folder)
        patch.setenv("KERNELJUDGE_LOCKS", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(scope="session", autouse=True)
def has_sandbox():
    """Whether this machine can confine kernels. If not, the tests' own kernels run without."""
    from kerneljudge.process.landlock import can_confine
    from kerneljudge.process.server import NO_SANDBOX_VARIABLE

    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    found = can_confine() or (shutil.which("bwrap") and subprocess.run(trial).returncode == 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(NO_SANDBOX_VARIABLE, "0" if found else "1")
        yield bool(found)


@pytest.fixture(autouse=True)
def same_random_values():
    """A test's inputs must not depend on the run, or on which tests its process ran before."""
    import torch  # after OMP_NUM_THREADS is set

    torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def server():
    """One warm server for the tests that grade tasks through the library."""
    from kerneljudge.process.server import Server

    with Server.start() as started:
        yield started


@pytest.fixture
def cli(tmp_path):
    """Run the command line as a user would, in an empty folder."""

    def run(*words, module="kerneljudge", **options):
        command = [sys.executable, "-m", module, *map(str, words)]
        return subprocess.run(
            command, **{"cwd": tmp_path, "capture_output": True, "text": True} | options
        )

    return run


@pytest.fixture(scope="session")
def real_data():
    """Public data that the repository does not hold; tests that need it skip without it."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("KERNELJUDGE_TEST_DATA", beside))
    if not folder.is_dir():
        pytest.skip("set KERNELJUDGE_TEST_DATA to a folder of real data")
    return folder
