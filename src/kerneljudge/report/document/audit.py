"""An audit as tables, for `score` and for each form of `report`."""

from collections import Counter
from collections.abc import Sequence

from kerneljudge.core.records import Verdict
from kerneljudge.report.tables import Code, Table
from kerneljudge.store.causes import Cause
from kerneljudge.study.audit import Audited

_OURS: dict[str, str] = {
    Verdict.PASS: "pass",
    **{cause: f"failed: {cause}" for cause in Cause},
    Verdict.UNTESTED: "untested",
}
_THEIRS = {True: "correct", False: "incorrect"}


def audit_tables(audited: Sequence[Audited]) -> list[Table]:
    """Their verdicts against ours, and then the solutions on which they differ."""
    if not audited:
        return []
    rows = [
        (title, *(_count(audited, ours, theirs) for theirs in _THEIRS))
        for ours, title in _OURS.items()
    ]
    header = ("our verdict", *(f"its harness: {word}" for word in _THEIRS.values()))
    tables = [Table(header, rows, "Audit", [_summary(audited)])]
    if differing := [one for one in audited if one.disagrees]:
        listed = (
            {
                "task": Code(one.task),
                "its harness": _THEIRS[one.harness_passed],
                "our verdict": _OURS[one.cause or one.verdict],
                "judged": ", ".join(one.marks),
            }
            for one in differing
        )
        tables.append(Table.of(listed, "Where they differ"))
    return tables


def _count(audited: Sequence[Audited], ours: str, theirs: bool) -> str:
    found = [a for a in audited if ((a.cause or a.verdict), a.harness_passed) == (ours, theirs)]
    marks = Counter(mark for one in found for mark in one.marks)
    marked = ", ".join(f"{count} {mark}" for mark, count in sorted(marks.items()))
    return f"{len(found)} ({marked})" if marked else str(len(found))


def _summary(audited: Sequence[Audited]) -> str:
    correct = [one for one in audited if one.harness_passed]
    untested = sum(one.verdict is Verdict.UNTESTED for one in correct)
    failed = sum(one.disagrees for one in correct)
    return (
        f"Of the {len(correct)} that their harness called correct, "
        f"{len(correct) - failed - untested} pass, {failed} fail and {untested} are untested."
    )
