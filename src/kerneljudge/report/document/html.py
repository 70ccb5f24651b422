"""A run as one HTML file, which loads nothing and runs only its own script."""

import base64
import hashlib
import math
from collections.abc import Callable
from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined

from kerneljudge.core.records import Failure
from kerneljudge.report import scores, units
from kerneljudge.report.document.contents import Contents, speed_text, task_name
from kerneljudge.report.figures import palette
from kerneljudge.report.run_failures import cause_line, failure_lines

_COLOURS = ("INK", "MUTED", "RULE", "WASH", "PAPER", "GOOD", "BAD")
_MOST_OCTAVES = 6


def render(contents: Contents) -> str:
    ratios = [task.speedup.value for task, _ in contents.tasks if task.speedup]
    octaves = min(_MOST_OCTAVES, math.ceil(max([1, *(abs(math.log2(one)) for one in ratios)])))
    return page(
        "run.html.j2",
        report=contents,
        scores=scores,
        task_name=task_name,
        speed_text=speed_text,
        failure_lines=failure_lines,
        cause_line=cause_line,
        budgets=_budgets,
        place=_placer(octaves),
        reach=2**octaves,
    )


def page(template: str, **values: object) -> str:
    """A template that extends page.html.j2, with the style and the script that all pages share."""
    style, script = page_style(), _asset("page.js")
    environment = Environment(
        loader=FunctionLoader(_asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    allowed = f"style-src {content_hash(style)}; script-src {content_hash(script)}; img-src data:"
    return environment.get_template(template).render(
        style=style, script=script, policy=f"default-src 'none'; {allowed}", units=units, **values
    )


def page_style() -> str:
    colours = "".join(f"--{name.lower()}:{getattr(palette, name)};" for name in _COLOURS)
    return f":root{{{colours}}}\n{_asset('page.css')}"


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def content_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _placer(octaves: int) -> Callable[[float], str]:
    """From a ratio to a place along a log2 axis, in percent, with 1x in the middle."""

    def place(ratio: float) -> str:
        return f"{50 + 46 * max(-1, min(1, math.log2(ratio) / octaves)):.1f}%"

    return place


def _budgets(failure: Failure) -> float | None:
    """How many times its allowance the error is."""
    if failure.error_ulps is None or not failure.allowed_ulps:
        return None
    return failure.error_ulps / failure.allowed_ulps
