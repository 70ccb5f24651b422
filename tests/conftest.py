import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")

# Tests run side by side, and spinning thread pools would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def cli(tmp_path):
    """Run the command line as a user would, in an empty folder."""

    def run(*words, **options):
        command = [sys.executable, "-m", "kerneljudge", *map(str, words)]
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
