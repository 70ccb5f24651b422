"""A run as one HTML file, which loads nothing and runs only its own script."""

import base64
import hashlib
import math
from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from kerneljudge.core.records import Failure
from kerneljudge.report import units
from kerneljudge.report.document.contents import Contents
from kerneljudge.report.figures import palette
from kerneljudge.report.run_failures import cause_line, failure_lines
from kerneljudge.report.scores import scores_table
from kerneljudge.report.tasks import speed_text

TEMPLATES = Path(__file__).parent
_COLOURS = ("INK", "MUTED", "RULE", "WASH", "PAPER", "GOOD", "BAD")
_MOST_OCTAVES = 6


def render(contents: Contents) -> str:
    ratios = [task.speedup.value for task, _ in contents.tasks if task.speedup]
    octaves = min(_MOST_OCTAVES, math.ceil(max([1, *(abs(math.log2(one)) for one in ratios)])))
    return page(
        TEMPLATES / "run.html.j2",
        report=contents,
        scores_table=scores_table,
        speed_text=speed_text,
        failure_lines=failure_lines,
        cause_line=cause_line,
        budgets=_budgets,
        place=placer(2**octaves),
        reach=2**octaves,
    )


def page(template: Path, *, scripted: bool = True, **values: object) -> str:
    """Render a template that extends page.html.j2, with the style and script that pages share."""
    colours = "".join(f"--{name.lower()}:{getattr(palette, name)};" for name in _COLOURS)
    style = f":root{{{colours}}}\n{(TEMPLATES / 'page.css').read_text(encoding='utf-8')}"
    script = (TEMPLATES / "page.js").read_text(encoding="utf-8") if scripted else ""
    environment = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    allowed = f"style-src {_hash(style)}; script-src {_hash(script)}; img-src data:"
    return environment.get_template(template.name).render(
        style=style, script=script, policy=f"default-src 'none'; {allowed}", units=units, **values
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def placer(reach: float) -> Callable[[float], str]:
    """From a ratio to a place, in percent, along a log axis from 1 / `reach` to `reach`."""

    def place(ratio: float) -> str:
        return f"{50 + 46 * min(1, math.log(max(ratio, 1 / reach), reach)):.1f}%"

    return place


def _budgets(failure: Failure) -> float | None:
    """How many times its allowance the error is."""
    if failure.error_ulps is None or not failure.allowed_ulps:
        return None
    return failure.error_ulps / failure.allowed_ulps
