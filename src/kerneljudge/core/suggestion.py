"""A declaration in words, for Python or for the command line."""

from collections.abc import Sequence
from typing import Any

from kerneljudge.core.assumptions import ASSERTABLE, ASSUMPTIONS
from kerneljudge.core.records import Failure
from kerneljudge.numerics.declarations import spell


def describe_suggestion(
    suggestion: dict[str, Any], failures: Sequence[Failure], flags: bool
) -> str:
    passes = f"It passes with {spell(suggestion, flags)}"
    words = [word for word in suggestion.get("assume", ()) if isinstance(word, str)]
    if any(failure.declaration for failure in failures) or not words:
        return f"{passes}."
    causes = ", ".join(dict.fromkeys(failure.cause or "" for failure in failures))
    meaning = "; ".join(ASSUMPTIONS[word] for word in words)
    step = "Declare that" + ", or have the kernel assert it" * ASSERTABLE.issuperset(words)
    return f"It is right on inputs like yours, and fails on {causes}. {passes} ({meaning}). {step}."
