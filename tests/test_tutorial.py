"""The manual's examples, run as a reader would run them.

On each page, `sh` blocks are run, `python` blocks are saved under the name in their first line or
else run, and a `diff` edits the last file. A `text` block is what the blocks before it printed.
Commands that need a network, a GPU or the reader's own files are shown in `console` blocks.
"""

import re
import runpy
import shlex
import shutil
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import pytest

from kerneljudge.cli import main
from kerneljudge.process.server import Server
from kerneljudge.runtimes.cuda.toolkit import find_nvcc

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"(?<![\w:.])-?\d[\d,]*(\.\d+)?(e[-+]\d+)?")  # but not a line's: k.py:12
WHOLE = {"README.md", "tutorial.md", "ci.md"}  # of other pages, the first example is run
NO_EXAMPLE = {"architecture.md", "performance.md"}
NEEDS_MORE = {"cuda.md", "rewards.md", "sandbox.md", "solve.md"}  # a GPU, a model or your files
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {
    "README.md": ["triton", "nvcc"],
    "tutorial.md": ["triton"],
    "ci.md": ["triton"],
    "triton.md": ["triton"],
    "cuda-cpp.md": ["nvcc"],
    "runtimes.md": ["onnxruntime"],
}


def stable(text):
    """Without its figures and line breaks, which change with the seed, machine and terminal."""
    return " ".join(NUMBER.sub("#", text).split())


def holds(printed, shown):
    """Whether all that is shown was printed, in that order. `...` stands for any text."""
    pieces = (re.escape(stable(piece)) for piece in shown.split("..."))
    return re.search(".*?".join(pieces), stable(printed)) is not None


@pytest.fixture
def run_line(tmp_path, monkeypatch, server, cli):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(line):
        program, *words = shlex.split(line, comments=True)
        status = 0
        with pytest.MonkeyPatch.context() as patch:
            if program == "pytest":
                done = cli(*words, module="pytest")
                status = done.returncode
                print(done.stdout)
            elif program == "python":
                patch.setattr(sys, "argv", words)
                # By its whole path, as Python does: linecache may hold another test's bare name.
                runpy.run_path(str(Path(words[0]).resolve()), run_name="__main__")
            else:
                assert program == "kerneljudge"
                if words[0] != "scale":  # one warm server saves an import of PyTorch a command
                    patch.setattr(Server, "start", lambda *_, **__: nullcontext(server))
                status = main(words)
        assert status == (1 if "exits with 1" in line else 0), line

    return run


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in NO_EXAMPLE | NEEDS_MORE],
    ids=lambda page: page.name,
)
def test_the_examples_run_and_print_what_is_shown(page, run_line, capsys):
    for name in EXTRAS.get(page.name, ()):
        if not (find_nvcc() if name == "nvcc" else find_spec(name)):
            pytest.skip(f"needs {name}")
    file, ran = None, False
    for language, code in BLOCK.findall(page.read_text(encoding="utf-8").replace("\\\n", "")):
        if language == "text":
            printed = capsys.readouterr().out
            assert holds(printed, code), printed
        elif ran and page.name not in WHOLE:
            break
        elif language == "sh":
            for line in code.splitlines():
                run_line(line)
            ran = True
        elif language == "python" and code.startswith("# "):
            file = Path(code.split()[1])
            file.write_text(code)
        elif language == "python":
            Path("snippet.py").write_text(code)
            run_line("python snippet.py")
            ran = True
        elif language == "diff":
            old, new = (line[1:] for line in code.splitlines())
            assert old in file.read_text()
            file.write_text(file.read_text().replace(old, new))
    assert ran


def test_a_changed_word_or_line_number_is_noticed():
    printed = "wrong k float32: 12 of 93 cases failed\n  at k.py:12, margin 0.5"
    assert holds(printed, "wrong k float32: 9 of 80 cases ... at k.py:12, margin 3e-05")
    assert not holds(printed, "pass k float32")
    assert not holds(printed, "at k.py:13")
    assert not holds(printed, "margin ... wrong")


def test_make_demo_runs_the_command_that_the_readme_shows():
    shown = re.search(r"kerneljudge run examples/demo [^#]*\w", (ROOT / "README.md").read_text())
    assert shown[0] in (ROOT / "Makefile").read_text()
