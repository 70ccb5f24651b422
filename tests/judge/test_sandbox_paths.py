"""What search paths bring into the sandbox."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kerneljudge.errors import InputError
from kerneljudge.process import sandbox, view
from kerneljudge.process.server import worker_environment

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("work/.kerneljudge/other.db", "work/notes.txt", "work/lib/helper.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("#")
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def confined(store):
    seen = view.view_of(worker_environment(), [store])
    try:
        return sandbox.sandbox_command(worker_environment(), seen, []), seen
    except sandbox.NoBubblewrap as why:
        pytest.skip(str(why))


def in_sight(project):
    command, seen = confined(project / "results.db")
    files = [str(path) for path in project.rglob("*.*") if path.is_file()]
    code = "import os, sys; print(*map(os.path.basename, filter(os.path.isfile, sys.argv[1:])))"
    words = [*command, sys.executable, "-S", "-c", code, *files]
    found = subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()
    by_landlock = [f for f in map(Path, files) if any(map(f.is_relative_to, seen.readable()))]
    assert [file.name for file in by_landlock] == found
    return found


@pytest.mark.parametrize("variable", view.SEARCH_PATHS)
@pytest.mark.parametrize("value", ["lib:", ":lib", "lib:.", "..:lib", "lib:/"])
def test_no_entry_shows_the_working_folder(project, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    assert in_sight(project) == ["helper.py"]


def test_the_packages_of_a_project_that_is_installed_in_place_are_shown(project, monkeypatch):
    (project / "lib" / "__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", ".")
    assert sorted(in_sight(project)) == ["__init__.py", "helper.py"]


def test_the_stores_of_a_project_on_the_path_stay_hidden(project, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PYTHONPATH", str(project))
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert sorted(in_sight(project)) == ["helper.py", "notes.txt"]


def test_a_store_that_would_be_in_sight_stops_the_run(project, monkeypatch):
    (project / "lib" / "results.db").touch()
    monkeypatch.setenv("PYTHONPATH", "lib")
    monkeypatch.setattr(sandbox, "_mask", lambda path, place: (place, ["--setenv", "A", os.sep]))
    with pytest.raises(InputError, match="out of sight"):
        confined(project / "lib" / "results.db")
