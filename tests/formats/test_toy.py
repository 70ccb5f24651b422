"""A format from outside the package needs one file and one registration."""

import json
import os
import shutil
from pathlib import Path

import pytest

TOY = Path(__file__).with_name("toy.py")


@pytest.mark.slow
def test_it_is_run_explained_and_regraded(cli, tmp_path):
    assert len(TOY.read_text().splitlines()) < 80
    package = tmp_path / "site" / "toy-1.dist-info"
    package.mkdir(parents=True)
    shutil.copy(TOY, package.parent)
    (package / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[kerneljudge.formats]\ntoy = toy:ToyFormat\n")
    (tmp_path / "square.toy").write_text("1 0 2")
    (tmp_path / "mine.py").write_text(
        "def candidate(x):\n    y = (x * x).mul_(2).add_(1).flatten()\n"
        "    y[256:] = 1\n    return y.view(x.shape)\n"
    )

    def printed(*words):
        done = cli(*words, "--json", env=os.environ | {"PYTHONPATH": str(package.parent)})
        assert done.returncode == 1, done.stderr
        return json.loads(done.stdout)

    (task,) = printed("run", "mine.py", "--problems", "square.toy")["tasks"]
    assert (task["name"], task["verdict"]) == ("square", "wrong")
    explained = printed("explain")
    assert explained["shrunk"]["call"] != explained["failure"]["call"]
    assert (tmp_path / explained["script"]).is_file()
    (tmp_path / "square.toy").unlink()
    assert printed("regrade")["tasks"][0]["verdict"] == "wrong"
