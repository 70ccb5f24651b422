"""Reward functions for TRL and verl. Each is a `Judge`, called in that trainer's way."""

import json
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kerneljudge.api.judge import Judge
from kerneljudge.api.judge.languages import DEFAULT_LANGUAGE, check_usable, find_language
from kerneljudge.api.judge.replies import Reply, code_of
from kerneljudge.errors import InputError

_RETRIES = 2


class Reward:
    """A picklable reward function. Its judge starts in whichever process first calls it."""

    __name__ = "kerneljudge"  # TRL logs a reward under this

    def __init__(
        self, language: str = DEFAULT_LANGUAGE, timing: bool = False, **settings: Any
    ) -> None:
        if not settings.get("cluster"):  # or every sample would earn 0, for want of a compiler
            check_usable(find_language(language), settings.get("device", "cpu"))
        self._language, self._timing = language, timing
        settings.setdefault("retries", _RETRIES)
        self._judge = Judge(**settings)

    def __call__(
        self, prompts: object, completions: Sequence[Reply], **columns: Any
    ) -> list[float]:
        if "problem" not in columns:
            raise InputError("The data set needs a column `problem`: a problem's text or path.")
        return self.rewards(columns["problem"], completions)

    def rewards(self, problems: Sequence[str | Path], replies: Sequence[Reply]) -> list[float]:
        grades = self._judge.grade_batch(
            problems, replies, language=self._language, timing=self._timing, fail_fast=True
        )
        for grade in grades:
            if grade.verdict == "untested":  # not raised, or a model could stop its own training
                why = f"A sample earns 0, as it could not be judged here. {grade.feedback}"
                warnings.warn(why, stacklevel=2)
        return [grade.reward for grade in grades]

    def close(self) -> None:
        self._judge.close()


def trl(**settings: Any) -> Reward:
    """A reward function for TRL. The data set's column `problem` holds a problem's text or path.

    `settings` are `Judge`'s, and `language` and `timing`. A fault of the judge is retried twice,
    and then raised.
    """
    return Reward(**settings)


_rewards: dict[str, Reward] = {}  # by their settings
_starting = threading.Lock()


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: str | Path | Mapping[str, Any],
    extra_info: Mapping[str, Any] | None = None,
    **settings: Any,
) -> float:
    """The reward function for verl. `settings`, its `reward_kwargs`, are those of `trl`.

    `ground_truth` is the problem, or a record or JSON text with it under `reference_code`.
    `extra_info["entry_point"]` names the problem's class, if that is not `Model`.
    """
    problem, solution = _problem(ground_truth), code_of(solution_str)
    name = (extra_info or {}).get("entry_point") or "Model"
    if name != "Model" and isinstance(problem, str) and f"class {name}" in problem:
        problem += f"\n\nModel = {name}\n"
        if f"class {name}New" in solution:
            solution += f"\n\nModelNew = {name}New\n"
    key = repr(sorted(settings.items()))
    with _starting:
        if key not in _rewards:
            _rewards[key] = Reward(**settings)
    return _rewards[key].rewards([problem], [solution])[0]


def _problem(ground_truth: Any) -> Any:
    record = ground_truth
    if isinstance(ground_truth, str):
        with suppress(ValueError):
            record = json.loads(ground_truth)
    has_code = isinstance(record, Mapping) and "reference_code" in record
    return record["reference_code"] if has_code else ground_truth
