"""What the manual shows is what users may rely on: its commands, flags and imports."""

import re
import shlex
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from pkgutil import resolve_name

import pytest

from kerneljudge.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(
    rf"(?:^|\$ |`)kerneljudge (plot [a-z-]+|{'|'.join(COMMANDS)})(?![\w-])([^`\n]*)", re.MULTILINE
)


@cache
def flags_of(command):
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as out:
        patch.setenv("COLUMNS", "300")
        assert main([*command.split(), "--help"]) == 0
    return {"--help", *re.findall(r"(?<![\w-])--[a-z][\w-]*", out.getvalue())}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_shown_takes_its_flags(page):
    for command, rest in COMMAND.findall(page.read_text(encoding="utf-8").replace("\\\n", "")):
        words = shlex.split(rest.partition(" -- ")[0], comments=True)
        shown = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert shown <= flags_of(command), f"kerneljudge {command}{rest}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_name_shown_can_be_imported(page):
    text = page.read_text(encoding="utf-8")
    names = [f"kerneljudge:{name}" for name in re.findall(r"\bkerneljudge\.([\w.]+)\(", text)]
    for module, listed in re.findall(r"^from (kerneljudge[\w.]*) import (.+)", text, re.MULTILINE):
        names += [f"{module}.{name}" for name in listed.split(", ")]
    for name in names:
        resolve_name(name)
