import shlex
from types import SimpleNamespace

import pytest

from kerneljudge.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """The command line in this process, in an empty folder: importing SciPy once is enough."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(shlex.split(line))
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    return run
