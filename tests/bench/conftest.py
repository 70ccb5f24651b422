import json
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from kerneljudge.cli import main

# A benchmark that spends time on this clock, and names it as its timer, has exact timings.
PRELUDE = """\
import os
now = 0.0
def fake():
    return now
def spend(seconds):
    global now
    now += seconds
def log(*words):
    with open(os.environ["LOG"], "a") as file:
        print(*words, file=file)
"""


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def results(self):
        return json.loads(self.out)["results"]

    @property
    def warnings(self):
        return "\n".join(json.loads(self.out)["warnings"])

    def by(self, key):
        """Results by one parameter, or by the last word of their names."""
        if key == "name":
            return {row["name"].rpartition(".")[2]: row for row in self.results}
        return {row["params"][key]: row for row in self.results}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the empty working directory. A Python file starts with the prelude."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOG", str(tmp_path / "log"))

    def write(text, name="suite/m.py"):
        file = Path(name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text((PRELUDE if file.suffix == ".py" else "") + dedent(text), encoding="utf-8")
        return file

    return write


@pytest.fixture
def logged(tmp_path):
    return lambda: (tmp_path / "log").read_text().splitlines()


@pytest.fixture
def command(write, capsys):
    def run(*words):
        status = main(["bench", *map(str, words)])
        return Done(status, *capsys.readouterr())

    return run


@pytest.fixture
def bench(command):
    """A quick run of the folder `suite`. With --json, the text for people is in `err`."""
    return lambda *words: command("suite", "--json", "--max-time", "0.005", *words)
