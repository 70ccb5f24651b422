"""The commands and the code of the tutorial and the README, run as a reader would run them."""

import re
import shlex
from contextlib import nullcontext
from pathlib import Path

import pytest

from kerneljudge.cli import main
from kerneljudge.process.server import Server

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ROW = re.compile(r"^(\w+) .*?\b(pass|wrong) +\d+/\d+", re.MULTILINE)

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys, server, cli):
    """Gives the number of commands that it ran."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Server, "start", lambda *_, **__: nullcontext(server))

    def run(line):
        program, *words = shlex.split(line, comments=True)
        if program == "pytest":
            status = cli(*words, module="pytest").returncode
        else:
            assert program == "kerneljudge"
            status = main(words)
        printed = capsys.readouterr().out
        assert status == (1 if "exits with 1" in line else 0), f"{line}\n{printed}"
        return printed

    def follow_text(text):
        printed, commands, file = "", 0, None
        for language, code in BLOCK.findall(text):
            if language == "sh":
                printed = "".join(map(run, code.splitlines()))
                commands += len(code.splitlines())
            elif language == "python" and code.startswith("# "):
                file = Path(code.split()[1])
                file.write_text(code)
            elif language == "python":
                exec(code, {})
            elif language == "diff":
                old, new = (line[1:] for line in code.splitlines())
                assert old in file.read_text()
                file.write_text(file.read_text().replace(old, new))
            elif shown := ROW.findall(code):
                assert ROW.findall(printed) == shown
        return commands

    return follow_text


def test_the_tutorial(follow, cli):
    pytest.importorskip("triton")
    assert follow((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")) == 8

    # The replay flag alone would not repeat the inputs that its test draws.
    with Path("my_kernel.py").open("a") as kernel:
        kernel.write("\n\ndef candidate(x, weight):\n    return x\n")
    runs = [cli("test_my_kernel.py", "--kerneljudge-seed=1", module="pytest") for _ in range(2)]
    first, replay = (re.findall(r"got \S+, due \S+", run.stdout) for run in runs)
    assert first
    assert replay == first


def test_the_readme(follow):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    assert follow(re.sub(r"```sh\n(make|pip) .*?```", "", text, flags=re.DOTALL)) >= 1
