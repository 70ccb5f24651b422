"""What a verdict is about: the inputs that were judged, refused and left unjudged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from kerneljudge.core.assumptions import ASSUMPTIONS
from kerneljudge.core.case import Case, End
from kerneljudge.inputs.causes import CUT_DOWN, ORDINARY, form_of, kind_of

LIMITED, LEFT_OUT = "limited", "cases left out"  # labels
AFTER_A_FAILURE = "it had failed already"
_REASONS_SHOWN = 3


@dataclass
class Coverage:
    edges: list[str] = field(default_factory=list)  # what its launches showed, in words
    _judged: dict[str, None] = field(default_factory=dict)  # the kinds of input, in order
    _refusals: dict[str, list[str]] = field(default_factory=dict)  # its words, by the kind
    _reasons: Counter[str] = field(default_factory=Counter)  # of the unjudged cases
    _gaps: Counter[str] = field(default_factory=Counter)  # those that a pass needs

    @property
    def refused(self) -> int:
        return sum(map(len, self._refusals.values()))

    @property
    def unjudged(self) -> int:
        return self._reasons.total()

    @property
    def gap(self) -> str | None:
        """Why part of the core went unjudged."""
        return next(iter(+self._gaps), None)

    @property
    def commonest_reason(self) -> str | None:
        said = Counter(words for group in self._refusals.values() for words in group)
        return next((reason for reason, _ in (said + self._reasons).most_common(1)), None)

    def judge(self, case: Case) -> None:
        kind = "the given inputs" if case.role == "given" else kind_of(case)
        self._judged["other values" if kind in (ORDINARY, CUT_DOWN) else kind] = None

    def refuse(self, case: Case, words: str) -> End:
        self._refusals.setdefault(form_of(case), []).append(words)
        return "refused"

    def leave(self, reason: str, count: int = 1, needed: bool = False) -> End:
        """Count unjudged cases. If a pass `needed` them, there is none."""
        self._reasons[reason] += count
        self._gaps[reason] += needed
        return "unjudged"

    def fill_gap(self, reason: str) -> None:
        """Other cases take the place of one that was left for this reason."""
        self._gaps[reason] -= 1

    def domain(self, assumptions: Sequence[str], terms: Sequence[str]) -> str:
        parts = [", ".join(self._judged) or "nothing"]
        if self._refusals:
            parts.append(f"less the {_listed(list(self._refusals))} that it refuses")
        if assumptions:
            parts.append(f"assuming {_listed([ASSUMPTIONS[name] for name in assumptions])}")
        return "; ".join([*parts, *terms, *self.edges])

    def remarks(self, said: str | None) -> tuple[list[str], list[str]]:
        """Labels and notes, but for the reason that is `said` elsewhere."""
        reasons = [
            (reason, count)
            for reason, count in self._reasons.most_common()
            if count and reason not in (said, AFTER_A_FAILURE)
        ]
        notes = [
            f"It refuses {kind} ({_cases(len(words))}): {words[0]}"
            for kind, words in self._refusals.items()
        ]
        notes += [f"Not judged ({_cases(n)}): {reason}." for reason, n in reasons[:_REASONS_SHOWN]]
        return [LIMITED] * bool(self._refusals) + [LEFT_OUT] * bool(reasons), notes


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count:,} cases"
