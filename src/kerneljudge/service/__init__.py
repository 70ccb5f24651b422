"""Judging source text on warm workers, for agents and training loops."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from kerneljudge.core.records import REFUSED
from kerneljudge.core.settings import Settings, stored_settings
from kerneljudge.errors import InputError, JudgeError, suggestion
from kerneljudge.process.server import Launch
from kerneljudge.service.assignment import Assignment
from kerneljudge.service.feedback import feedback, reward
from kerneljudge.service.judges import Judges
from kerneljudge.service.languages import DEFAULT_LANGUAGE, find_language
from kerneljudge.timing.ratio import Speedup

_PROBLEM_SUFFIXES = (".py", ".json", ".yml")
# One judge may serve both kinds, so the settings for one do not stop it from taking the other.
_FOR_OPERATORS = ("suite", "trace", "ulp_limit")
_FOR_PROBLEMS = ("shrink", "set", "backward", "slack")
# Each call gives these, or they mean nothing for one kernel.
_NOT_SETTINGS = (
    "ops",
    "tag_file",
    "problems",
    "attempt",
    "seed",
    "no_timing",
    "penalty",
    "cluster",
    "no_refusals",
    "no_sandbox",
)


@dataclass(frozen=True)
class Grade:
    """What `Judge.grade` returns. The reward is 0 unless the kernel passed, and then 1 up to 2."""

    verdict: str  # as in `kerneljudge run`: "pass", "wrong", "error", ...
    feedback: str  # a few lines for whoever wrote the kernel
    reward: float  # rises with speed
    passed: int
    total: int
    speedup: Speedup | None
    seed: int  # gives the same cases again
    refused: int = 0  # of the `total` cases, as are those that passed or failed
    unjudged: int = 0
    domain: str = ""  # the inputs that the verdict is about, in words
    labels: tuple[str, ...] = ()  # what qualifies the verdict, such as "interpreted"


class Judge:
    """Judges one source string at a time, or `jobs` at a time from as many threads.

    `settings` are those of `kerneljudge run`, such as `dtype="bfloat16"` or `timeout=20`.
    Kernels are confined unless `sandbox` is False. True demands bubblewrap.
    """

    def __init__(self, *, sandbox: bool | None = None, jobs: int = 1, **settings: Any) -> None:
        # A reward is at stake, so only the problem says which inputs a kernel may turn down.
        fixed: dict[str, Any] = {
            "no_refusals": True,
            "sandbox": bool(sandbox),
            "no_sandbox": sandbox is False,
        }
        self._settings = replace(_settings(settings), **fixed)
        self._pool = Judges([None] * jobs, Launch.of(self._settings))

    def prompt(self, kernel: str | Path, language: str = DEFAULT_LANGUAGE) -> str:
        """The request that `kerneljudge solve` makes for an operator or a problem file."""
        return self._assignment(kernel).prompt(find_language(language))

    def grade(
        self,
        kernel: str | Path,
        source: str,
        *,
        language: str = DEFAULT_LANGUAGE,
        timing: bool = False,
        seed: int | None = None,
        fail_fast: bool = False,
    ) -> Grade:
        """Judge the text of a Python file. Raises JudgeError, and gives no reward, if we fail.

        `kernel` is an operator's name or a problem's path. With `fail_fast`, judging stops at the
        first failure, so `passed` and `total` count only the cases up to it.
        """
        settings = replace(self._settings, seed=seed, no_timing=not timing).resolved()
        task = self._assignment(kernel).submission(source, find_language(language))
        record = self._pool.grade(task, settings, fail_fast)
        if record.judge_failed or REFUSED in record.labels:
            raise JudgeError(f"{record.reason}\n{record.traceback or ''}")
        assert settings.seed is not None
        scores = (reward(record), record.passed, record.total, record.speedup)
        scope = (record.refused, record.unjudged, record.domain, tuple(record.labels))
        return Grade(record.verdict.value, feedback(record), *scores, settings.seed, *scope)

    def close(self) -> None:
        """End its processes, as leaving a `with` block does."""
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _assignment(self, kernel: str | Path) -> Assignment:
        path = Path(kernel).absolute()
        if isinstance(kernel, Path) or "/" in kernel or path.suffix.lower() in _PROBLEM_SUFFIXES:
            found = self._pool.assign(self._without(_FOR_OPERATORS, problems=path))
        else:
            found = self._pool.assign(self._without(_FOR_PROBLEMS, ops=(kernel,)))
        if len(found) != 1:
            raise InputError(f"{kernel} stands for {len(found)} kernels. Name one.")
        return found[0]

    def _without(self, names: Sequence[str], **changes: Any) -> Settings:
        defaults = {name: getattr(Settings, name) for name in names}
        return replace(self._settings, **defaults, **changes)


def _settings(given: dict[str, Any]) -> Settings:
    defaults = {f.name: f.default for f in fields(Settings) if f.name not in _NOT_SETTINGS}
    for name in given.keys() - defaults.keys():
        raise InputError(f"Judge takes no setting '{name}'.{suggestion(name, defaults)}")
    listed = {
        name: [value]
        for name, value in given.items()
        if isinstance(defaults[name], tuple)
        and (isinstance(value, str) or not isinstance(value, Sequence))
    }
    try:
        settings = stored_settings(msgspec.to_builtins(given | listed, enc_hook=str)).resolved()
    except msgspec.ValidationError as error:
        raise InputError(f"Judge: {error}.") from None
    if "models" in settings.suite:
        raise InputError("The suite models judges a whole folder of kernels, with `run`.")
    if len(settings.dtype) != 1:
        raise InputError("A Judge has one dtype.")
    return settings
