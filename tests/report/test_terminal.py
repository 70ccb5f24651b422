"""A run as the terminal and a CI server show it."""

from dataclasses import replace
from io import StringIO
from pathlib import Path
from xml.etree import ElementTree

from rich.console import Console

from kerneljudge.core.records import Failure, Provenance, Run, TaskRecord, Verdict
from kerneljudge.report.junit import junit_xml
from kerneljudge.report.run import show_tasks, show_totals
from kerneljudge.study.scores import score_run

RUN = Run(7, "run", "", None, {"seed": 3}, Provenance({}, {}, None), [])
STORE = Path(".kerneljudge/results.db")
LONG = "level2/ConvTranspose3d-Multiply-Max-GlobalAvgPool-Clamp_" * 2
FAILURES = [
    Failure(
        "sizes/0",
        "(T([37], f32))",
        "out of bounds at k.py:9 `a < b && c` \x1b[2J\x00\udcff",
        cause="other sizes",
        verdict=Verdict.WRONG,
        shrunk="(T([3], f32))",
    ),
    Failure("special/1", "(T([8], f32))", "a NaN is lost", cause="NaN", verdict=Verdict.WRONG),
]
TASKS = [
    TaskRecord("aten._log_softmax.default", "float32", Verdict.PASS, 0, 9, 9, notes=["A note."]),
    TaskRecord(LONG, "float32", Verdict.WRONG, 0, 7, 9, failures=FAILURES),
    TaskRecord("absent", "float32", Verdict.MISSING),
    TaskRecord("large", "float32", Verdict.UNTESTED, reason="Too large.", source="digest"),
    TaskRecord("built_in", "float32", Verdict.UNTESTED, reason="It does not export."),
]


def shown(tasks, verbose=False):
    out = StringIO()
    show_tasks(Console(file=out, width=80), RUN, tasks, STORE, verbose)
    return out.getvalue()


def test_at_80_columns_no_name_and_no_command_is_broken():
    lines = shown(TASKS).splitlines()
    assert lines[0] == "pass     aten._log_softmax.default float32: 9 cases"
    assert lines[1].startswith("wrong")
    assert f"  {LONG}" in lines
    assert f"  kerneljudge explain {LONG} --run 7 --dtype float32 --case sizes/0" in lines
    assert all(len(line) <= 80 for line in lines if LONG not in line)


def test_a_failure_shows_its_cause_and_its_smallest_input():
    text = shown(TASKS)
    assert "On other sizes: out of bounds at k.py:9" in text
    assert "It shrinks to (T([3], f32))" in text
    assert "It also fails on NaN." in text
    assert "\x1b" not in text


def test_notes_and_further_causes_come_on_request_or_for_a_single_task():
    for words, task in [("A note.", TASKS[0]), ("a NaN is lost", TASKS[1])]:
        assert words not in shown(TASKS)
        assert words in shown(TASKS, verbose=True)
        assert words in shown([task])


def test_junit_marks_all_that_would_fail_the_command():
    suite = ElementTree.fromstring(junit_xml(RUN, TASKS, STORE).encode()).find("testsuite")
    bodies = [case[0] for case in suite.iter("testcase")]
    assert [body.tag for body in bodies] == ["system-out", "failure", "failure", "error", "skipped"]
    counts = [suite.get(key) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "2", "1", "1"]
    assert bodies[1].get("message") == "wrong: 2 of 9 cases failed"
    assert "`a < b && c`" in bodies[1].text
    assert "kerneljudge explain" in bodies[1].text


def test_the_next_step_is_shown_among_many_tasks():
    note, advice = "--allow-read table.npy lets it read that.", "It would pass with --slack 4."
    confined = TaskRecord("confined", "float32", Verdict.ERROR, reason="It raised.", notes=[note])
    noisy = TaskRecord("noisy", "float32", Verdict.WRONG, failures=FAILURES, advice=advice)
    text = shown([confined, noisy])
    assert note in text
    assert advice in text


def test_the_totals_hold_an_audit_only_where_a_harness_gave_verdicts():
    def totals(tasks):
        out, scores = StringIO(), score_run(tasks, [task.key for task in tasks])
        show_totals(Console(file=out, width=80), RUN, tasks, scores, [], verbose=False)
        return out.getvalue()

    assert totals(TASKS[:2]).startswith("\n1 pass, 1 wrong. Run 7, seed 3.")
    audited = [replace(task, harness_passed=True) for task in TASKS[:2]]
    assert "Of the 2 that their harness called correct, 1 pass, 1 fail" in totals(audited)
