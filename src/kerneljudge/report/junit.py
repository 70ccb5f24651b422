"""A run as JUnit XML, which CI servers show as test results."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kerneljudge.core.records import Run, TaskRecord, Verdict
from kerneljudge.report.run_failures import printable, replay_command, task_details
from kerneljudge.report.tasks import task_summary


def junit_xml(run: Run, tasks: Sequence[TaskRecord], store: Path) -> str:
    """A test case for each task. `printable` drops the characters that XML cannot hold."""
    outcomes = [_outcome(task) for task in tasks]
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name="kerneljudge",
        tests=str(len(tasks)),
        failures=str(outcomes.count("failure")),
        errors=str(outcomes.count("error")),
        skipped=str(outcomes.count("skipped")),
    )
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="seed", value=str(run.settings["seed"]))
    for task, outcome in zip(tasks, outcomes, strict=True):
        name = printable(f"{task.title} {task.dtype}")
        case = SubElement(suite, "testcase", classname="kerneljudge", name=name)
        message = printable(f"{task.verdict}{task_summary(task)}")
        lines = [message, *task_details(task, in_full=True)]
        if task.failures:
            lines.append(replay_command(run.id, task, task.failures[0], store))
        if outcome is None:
            body = SubElement(case, "system-out")
        else:
            body = SubElement(case, outcome, message=message)
        body.text = printable("\n".join(lines))
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _outcome(task: TaskRecord) -> str | None:
    """The element that marks a task which did not pass. It agrees with the exit status."""
    if task.verdict == Verdict.PASS:
        return None
    if task.verdict != Verdict.UNTESTED:
        return "failure"
    return "error" if task.source or task.judge_failed else "skipped"
