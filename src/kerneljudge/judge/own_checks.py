"""What a format's own harness would have said, on those of the cases that it tries too."""

from dataclasses import dataclass, field

from kerneljudge.core.case import Case
from kerneljudge.core.own_checks import Comparison, OwnRule
from kerneljudge.core.problem import Problem
from kerneljudge.core.records import OwnCase, OwnCheck, OwnFault
from kerneljudge.judge.runner import Answer, Reply
from kerneljudge.numerics.expectation import Expectation
from kerneljudge.worker.messages import Unfit, Unrunnable


@dataclass
class OwnTally:
    rule: OwnRule | None = None  # that of the first case that failed, or else of the first
    passed: int = 0
    total: int = 0
    cases: list[OwnCase] = field(default_factory=list)

    def see(
        self, problem: Problem, case: Case, expectation: Expectation, reply: Reply | None
    ) -> None:
        """Without a reply, the kernel crashed or hung."""
        rule = problem.own_rule(case)
        if rule is None or isinstance(reply, Unrunnable):
            return
        if isinstance(reply, Answer):
            each = [rule.compare(expectation, one.outcome) for one in (reply, *reply.others)]
            found = next((one for one in each if one.fault), each[0])
        else:
            found = Comparison(OwnFault.SHAPE if isinstance(reply, Unfit) else OwnFault.RAISED)
        if self.rule is None or (found.fault and self.passed == self.total):
            self.rule = rule
        self.total += 1
        if found.fault is None:
            self.passed += 1
        if rule.itemised:
            self.cases.append(OwnCase(case.id, case.call, **vars(found)))

    @property
    def recorded(self) -> OwnCheck | None:
        if self.rule is None:
            return None
        return OwnCheck(
            harness=self.rule.harness,
            rule=self.rule.text,
            accepts=self.passed == self.total,
            passed=self.passed,
            total=self.total,
            cases=self.cases,
        )
