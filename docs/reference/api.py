"""Writes api.md from the docstrings: python docs/reference/api.py"""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name

import kerneljudge

PAGE = Path(__file__).with_name("api.md")
RESULTS = [
    "kerneljudge.api.report:Report",
    "kerneljudge.api.judge:Grade",
    "kerneljudge.stats:Estimate",
]
OPENING = """# Python API

Every public name of `kerneljudge`. `python docs/reference/api.py` writes this page from the
docstrings. [Judging your kernel](../functions.md) shows them in use.
"""


def entry(name, thing, level="##"):
    lines = [f"{level} `{name}`", ""]
    if is_dataclass(thing):
        lines += ["Fields: " + ", ".join(f"`{field.name}`" for field in fields(thing)) + ".", ""]
    elif not (inspect.isclass(thing) and issubclass(thing, Exception)):
        lines += ["```text", f"{name.rpartition('.')[2]}{parameters(thing)}", "```", ""]
    text = inspect.cleandoc(thing.__doc__ or "")
    if text and not text.startswith(f"{thing.__name__}("):  # a dataclass's is its signature
        lines += [text, ""]
    members = vars(thing).items() if inspect.isclass(thing) else ()
    for member, method in members:
        if inspect.isfunction(method) and not member.startswith("_"):
            lines.append(entry(f"{name}.{member}", method, "###"))
    return "\n".join(lines)


def parameters(function):
    given = inspect.signature(function).parameters.values()
    plain = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    return inspect.Signature(plain)


def page():
    names = [name for name in kerneljudge.__all__ if name != "stats"]
    named = {
        name: getattr(kerneljudge, name) for name in sorted(names, key=str.islower, reverse=True)
    }
    named["stats.geomean"] = kerneljudge.stats.geomean
    named |= {home.partition(":")[2]: resolve_name(home) for home in RESULTS}
    return "\n".join([OPENING, *(entry(name, thing) for name, thing in named.items())])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
