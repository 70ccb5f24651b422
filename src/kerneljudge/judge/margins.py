"""What a task's assessments come to: how much of the limit was used, and what was excused."""

import math
from dataclasses import dataclass, field, replace

from kerneljudge.core.records import TaskRecord
from kerneljudge.numerics.expectation import Assessment, Expectation

_EXCUSES_KEPT = 3
_NEEDED_SLACK = "needed slack"


@dataclass
class Margins:
    worst: Assessment | None = None
    most_slack: Assessment | None = None  # among those that pass
    ulps: float | None = None
    excuses: dict[str, None] = field(default_factory=dict)
    checked: set[str | None] = field(default_factory=set)  # outputs, in some case
    blind: set[str | None] = field(default_factory=set)
    remarks: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    def see(self, assessment: Assessment) -> None:
        if self.worst is None or assessment.margin > self.worst.margin:
            self.worst = assessment
        if assessment.ulps is not None:
            self.ulps = max(self.ulps or 0.0, assessment.ulps)
        if assessment.mismatch:
            return
        if self.most_slack is None or assessment.slack_needed > self.most_slack.slack_needed:
            self.most_slack = assessment
        if _NEEDED_SLACK not in assessment.labels and (assessment.labels or assessment.notes):
            self.remarks.setdefault(assessment.labels, assessment.notes)

    def count(self, expectation: Expectation, assessment: Assessment) -> bool:
        """For a case that did not fail. False if zeros would have passed in every output."""
        if assessment.excuses and len(self.excuses) < _EXCUSES_KEPT:
            self.excuses[" ".join(assessment.excuses)] = None
        judged = {output.name for output in expectation.outputs if output.judged}
        self.blind.update(assessment.blind)
        self.checked.update(judged.difference(assessment.blind))
        return not assessment.blind or not judged.issubset(assessment.blind)

    def recorded_in(self, record: TaskRecord) -> TaskRecord:
        remarks = dict(self.remarks)
        if self.most_slack and _NEEDED_SLACK in self.most_slack.labels:
            remarks[self.most_slack.labels] = self.most_slack.notes
        names = sorted(name or "the result" for name in self.blind - self.checked)
        if names and self.checked:
            why = f"Not checked, since zeros would pass in every case: {', '.join(names)}."
            remarks["partly unchecked",] = (why,)
        labels = [label for labels in remarks for label in labels]
        notes = [note for notes in remarks.values() for note in notes]
        margin = self.worst.margin if self.worst else math.inf
        return replace(
            record,
            margin=margin if math.isfinite(margin) else None,
            error_ulps=self.ulps,
            slack_needed=self.most_slack.slack_needed if self.most_slack else None,
            excuses=list(self.excuses),
            labels=list(dict.fromkeys(record.labels + labels)),
            notes=list(dict.fromkeys(record.notes + notes)),
        )
