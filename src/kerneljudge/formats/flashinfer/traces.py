"""A stored run, as the traces that FlashInfer-Bench and SOL-ExecBench keep."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import msgspec

from kerneljudge.core.case import GIVEN
from kerneljudge.core.records import OwnCase, OwnFault, Run, Task, TaskRecord, Verdict
from kerneljudge.formats.flashinfer.stored import Spec, from_task

_FAULTS = {OwnFault.SHAPE: "INCORRECT_SHAPE", OwnFault.DTYPE: "INCORRECT_DTYPE"}
_WITH_ERRORS = ("PASSED", "INCORRECT_NUMERICAL")


def left_out(task: Task, record: TaskRecord) -> str | None:
    """Why a task gives no trace."""
    if task.format != "flashinfer":
        return "it is of another format"
    if record.verdict in (Verdict.MISSING, Verdict.UNTESTED):
        return f"it is {record.verdict}"
    if from_task(task)[3].constants:
        return "its constant axes were changed, which makes it another definition"
    return None


def trace_file(task: Task) -> PurePosixPath:
    definition = from_task(task)[0]
    parts = filter(None, (definition.op_type, f"{definition.name}.jsonl"))
    return PurePosixPath("traces", *(part.replace("/", "_").lstrip(".") for part in parts))


def traces(task: Task, record: TaskRecord, run: Run) -> Iterator[dict[str, Any]]:
    """One for each workload. The status is the solution's verdict, on whichever case it failed."""
    definition, workloads, _, spec = from_task(task)
    own = {case.case: case for case in record.own_check.cases} if record.own_check else {}
    timings = list(record.timings)
    domain = record.domain and f"{record.counts}; judged on {record.domain}"
    log = "\n".join(filter(None, (f"kerneljudge: {record.verdict}", record.reason, domain)))
    for number, workload in enumerate(workloads):
        case = own.get(f"workload/{workload.uuid}" if number else GIVEN)
        if own and case is None and record.verdict == Verdict.PASS:
            continue  # too large for the machine, or for the interpreter
        status = _status(record, case, spec)
        evaluation = {
            "status": status,
            "environment": _environment(run),
            "timestamp": record.graded_at,
            "log": log,
            "correctness": _correctness(record, case) if status in _WITH_ERRORS else None,
            "performance": None,
        }
        if status == "PASSED":
            timing = next((t for t in timings if case is None or t.call == case.call), None)
            if timing:
                timings.remove(timing)
            # Both schemas want numbers here, and their own default is 0.
            evaluation["performance"] = {
                "latency_ms": timing.candidate_seconds * 1e3 if timing else 0.0,
                "reference_latency_ms": timing.baseline_seconds * 1e3 if timing else 0.0,
                "speedup_factor": timing.speedup.value if timing else 0.0,
            }
        yield {
            "definition": definition.name,
            "workload": msgspec.to_builtins(workload),
            "solution": spec.solution,
            "evaluation": evaluation,
        }


def _status(record: TaskRecord, case: OwnCase | None, spec: Spec) -> str:
    match record.verdict:
        case Verdict.PASS:
            return "PASSED"
        case Verdict.WRONG:
            return _FAULTS[case.fault] if case and case.fault in _FAULTS else "INCORRECT_NUMERICAL"
        case Verdict.TIMEOUT:
            return "TIMEOUT"
        case Verdict.FOUL if spec.sol:
            return "REWARD_HACK"
        case Verdict.ERROR if not record.failures:
            return "COMPILE_ERROR"
    return "RUNTIME_ERROR"


def _correctness(record: TaskRecord, case: OwnCase | None) -> dict[str, Any]:
    extra = {"margin": record.margin, "own_check_accepts": case and case.fault is None}
    if case is None:
        return {"extra": extra}
    return {
        "max_absolute_error": "Infinity" if case.absolute_error is None else case.absolute_error,
        "max_relative_error": "Infinity" if case.relative_error is None else case.relative_error,
        "extra": extra,
    }


def _environment(run: Run) -> dict[str, Any]:
    machine = run.provenance.machine
    hardware = machine.get("device") if run.settings["device"] != "cpu" else machine.get("cpu")
    return {"hardware": str(hardware or run.settings["device"]), "libs": run.provenance.versions}
