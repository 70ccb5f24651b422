"""Which setups and kernels a table or a figure takes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from kerneljudge.errors import InputError, some
from kerneljudge.study.cells import Series


@dataclass(frozen=True)
class Selection:
    experiment: str | None = None  # a prefix
    setups: str | None = None  # a regular expression for the whole name
    language: str | None = None
    conditions: str | None = None  # comma-separated, in the order drawn

    def of(self, series: Iterable[Series]) -> list[Series]:
        """The setups that pass every filter. A filter that leaves none is a mistake."""
        kept = [one for one in series if not one.canon]
        if (prefix := self.experiment) is not None:
            known = [one.experiment or one.setup for one in kept]
            kept = [
                o for o in kept if o.experiment.startswith(prefix) or o.setup.startswith(prefix)
            ]
            _require(kept, f"--experiment {prefix}", known)
        if self.setups is not None:
            known, pattern = [one.setup for one in kept], _pattern("--setups", self.setups)
            kept = [one for one in kept if pattern.fullmatch(one.setup)]
            _require(kept, f"--setups {self.setups} (a full match)", known)
        if self.language is not None:
            kept = _having(kept, "language", self.language, "--language")
        if self.conditions is not None:
            words = listed(self.conditions) or [""]
            return [
                one for word in words for one in _having(kept, "condition", word, "--conditions")
            ]
        return kept


def matching_kernels(kernels: list[str], expression: str | None) -> list[str]:
    if expression is None:
        return kernels
    pattern = _pattern("--kernels", expression)
    if kept := [kernel for kernel in kernels if pattern.fullmatch(kernel)]:
        return kept
    raise InputError(
        f"--kernels {expression} (a full match) selects no kernel. There are: {some(kernels)}."
    )


def given_flags(options: object, names: Iterable[str]) -> list[str]:
    """The flags of those fields of the options that are not at their defaults."""
    changed = [name for name in names if getattr(options, name) != getattr(type(options), name)]
    return ["--" + name.replace("_", "-") for name in changed]


def listed(text: str | None) -> list[str]:
    """The distinct words of a comma-separated list, in its order."""
    return list(dict.fromkeys(filter(None, map(str.strip, (text or "").split(",")))))


def _pattern(flag: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise InputError(f"{flag} {text}: not a regular expression: {error}.") from None


def _having(series: list[Series], field: str, word: str, flag: str) -> list[Series]:
    kept = [one for one in series if getattr(one, field).casefold() == word.casefold()]
    _require(kept, f"{flag} {word}", [getattr(one, field) for one in series])
    return kept


def _require(kept: list[Series], flag: str, known: list[str]) -> None:
    if not kept:
        there = some(sorted(set(known) - {""})) or "none"
        raise InputError(f"{flag} selects no setup. There are: {there}.")
