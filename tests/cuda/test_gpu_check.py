"""`make gpu-check`: its steps on the stand-in device, and its plumbing."""

import json
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from . import stand_in

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"
script = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
STEPS = [step for step in script.all_steps("cuda:0") if not (step.alone or step.compiles)]


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.name)
def test_each_step_without_a_clock_or_a_compiler_passes_on_the_stand_in(step, tmp_path):
    result = script.run_step(replace(step, seconds=1200), tmp_path, stand_in.environment())
    assert result.status == "passed", result.text


@pytest.mark.slow
def test_a_step_that_fails_or_hangs_hides_no_other(tmp_path):
    def step(name, code, **options):
        return script.Step(name, ["-S", "-c", code], **options)

    steps = [
        step("broken", "raise ValueError('the cause')"),
        step("hanging", "import time; time.sleep(600)", seconds=0.2),
        step("skipping", "print('= 3 skipped =')", read=script.read_tests),
        step("cut-short", "print('{')", read=lambda text: script.read_run(text, bool)),
        step("last", "print('a figure')", alone=True),
    ]
    assert not script.check(steps, "A GPU", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    rows = ["broken | failed", "hanging | timed out", "skipping | failed", "cut-short | failed"]
    for words in [*rows, "last | passed", "ValueError: the cause\n", "\na figure\n"]:
        assert words in report
    assert script.check(steps[-1:], "A GPU", tmp_path / "report.md")


@pytest.mark.parametrize("verdicts", [[], ["pass"], ["pass", "untested"]])
def test_a_run_must_pass_every_task(verdicts):
    blank = dict.fromkeys(("name", "passed", "total", "excused", "margin", "reason", "speedup"))
    tasks = [blank | {"verdict": v, "notes": [], "traceback": None} for v in verdicts]
    assert script.read_run(json.dumps({"tasks": tasks}), bool)[0] == (verdicts == ["pass"])


def test_the_time_limits_add_up_to_under_eight_minutes():
    steps = script.all_steps("cuda:0")
    together = max(step.seconds for step in steps if not step.alone)
    assert together + sum(step.seconds for step in steps if step.alone) <= 460
