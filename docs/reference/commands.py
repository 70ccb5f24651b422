"""Writes commands.md from the commands' docstrings: python docs/reference/commands.py"""

from enum import Enum
from importlib import import_module
from pathlib import Path

from cyclopts import App, Parameter

from kerneljudge.cli import COMMANDS
from kerneljudge.core.assumptions import ASSUMPTIONS

PAGE = Path(__file__).with_name("commands.md")
OPENING = """# Commands and flags

`python docs/reference/commands.py` writes this page from the source. `kerneljudge COMMAND --help`
shows the same.
"""


def commands():
    """Each command's words, summary and function."""
    for name, summary in COMMANDS.items():
        module = name.replace("-", "_")
        command = getattr(import_module(f"kerneljudge.cli.{module}"), module)
        if not isinstance(command, App):
            yield name, summary, command
            continue
        for word in command:
            if not word.startswith("-"):
                yield f"{name} {word}", command[word].help, command[word].default_command


def rows(function):
    app = App(default_command=function, default_parameter=Parameter(negative=()))
    for argument in app.assemble_argument_collection(parse_docstring=True):
        if not argument.show:
            continue
        meaning = " ".join((argument.parameter.help or "").split())
        if choices := argument.get_choices():
            meaning += f" One of: {', '.join(choices)}."
        default = spelled(argument.field_info.default) if argument.show_default else ""
        cells = (f"`{argument.name}`", default, meaning.strip())
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def spelled(default):
    if isinstance(default, Enum):
        return f"`{default.value}`"
    if isinstance(default, tuple):
        return ", ".join(map(spelled, default))
    plain = isinstance(default, str | int | float | Path) and not isinstance(default, bool)
    return f"`{default}`" if plain and default != "" else ""


def page():
    lines = [OPENING]
    for name, summary, function in commands():
        lines += [f"## `{name}`\n", f"{summary.strip().splitlines()[0]}\n"]
        lines += ["| Argument | Default | Meaning |", "|---|---|---|", *rows(function), ""]
    lines += ["## Assumptions\n", "| Word of `--assume` | The kernel requires |", "|---|---|"]
    lines += [f"| `{word}` | {meaning} |" for word, meaning in ASSUMPTIONS.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
