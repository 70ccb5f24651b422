"""Judging source text on warm workers, for agents and training loops."""

import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from kerneljudge.api.judge.assignment import Assignment
from kerneljudge.api.judge.feedback import feedback, reward
from kerneljudge.api.judge.judges import Judges, judges_for
from kerneljudge.api.judge.languages import DEFAULT_LANGUAGE, find_language
from kerneljudge.api.judge.problems import Scopes
from kerneljudge.api.judge.replies import Reply, code_of
from kerneljudge.core.settings import Settings, stored_settings
from kerneljudge.errors import InputError, JudgeError, suggestion
from kerneljudge.timing.ratio import Speedup

# Each call gives these, or they mean nothing for one kernel.
_NOT_SETTINGS = (
    "ops",
    "tag_file",
    "problems",
    "attempt",
    "against",
    "seed",
    "no_timing",
    "penalty",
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
    """Judges `jobs` kernels at a time, for any number of threads. It can be pickled.

    `settings` are those of `kerneljudge run`, such as `dtype="bfloat16"`, `timeout=20` or
    `cluster="tcp://host:8786"`. Kernels are confined unless `sandbox` is False; True demands
    bubblewrap. A grade at which the judge itself fails is tried `retries` more times.
    """

    def __init__(
        self, *, sandbox: bool | None = None, jobs: int = 1, retries: int = 0, **settings: Any
    ) -> None:
        # A reward is at stake, so only the problem says which inputs a kernel may turn down.
        self._settings = replace(
            _settings(settings | {"jobs": jobs}),
            no_refusals=True,
            sandbox=bool(sandbox),
            no_sandbox=sandbox is False,
        )
        self._jobs, self._retries = jobs, retries
        self._forget_processes()

    def prompt(self, kernel: str | Path, language: str = DEFAULT_LANGUAGE) -> str:
        """The request that `kerneljudge solve` makes for an operator or a problem."""
        return self._assignment(kernel).prompt(find_language(language))

    def grade(
        self,
        kernel: str | Path,
        source: Reply,
        *,
        language: str = DEFAULT_LANGUAGE,
        timing: bool = False,
        seed: int | None = None,
        fail_fast: bool = False,
    ) -> Grade:
        """Judge one solution. Raises JudgeError, and gives no reward, if the judge fails.

        `kernel` is an operator's name, or a problem's path or text. `source` is the text of a
        Python file, or a model's whole reply as text or messages. With `fail_fast`, judging stops
        at the first failure, so the counts are of the cases up to it.
        """
        settings = replace(self._settings, seed=seed, no_timing=not timing).resolved()
        attempt = partial(self._grade, kernel, code_of(source), language, settings, fail_fast)
        for _ in range(self._retries):
            with suppress(JudgeError):
                return attempt()
        return attempt()

    def grade_batch(
        self,
        kernels: str | Path | Sequence[str | Path],
        sources: Sequence[Reply],
        *,
        seed: int | None = None,
        **options: Any,
    ) -> list[Grade]:
        """`grade` for each source, in order. `kernels` is one problem for all, or one for each.

        All get one seed, so the samples of a problem meet the same cases and share their truths.
        """
        problems = [kernels] * len(sources) if isinstance(kernels, str | Path) else list(kernels)
        if isinstance(sources, str) or len(problems) != len(sources):
            raise InputError("A batch takes a list of sources, and one problem or one for each.")
        seed, width = replace(self._settings, seed=seed).resolved().seed, self._pool.width()
        grades: dict[int, Grade] = {}

        def in_turn(lane: list[int]) -> None:
            for n in lane:
                grades[n] = self.grade(problems[n], sources[n], seed=seed, **options)

        threads = ThreadPoolExecutor(width)
        try:
            list(threads.map(in_turn, _lanes(problems, width)))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return [grades[n] for n in range(len(sources))]

    async def agrade(self, kernel: str | Path, source: Reply, **options: Any) -> Grade:
        """`grade`, to be awaited."""
        return await self._pool.awaited(partial(self.grade, kernel, source, **options))

    async def agrade_batch(
        self, kernels: str | Path | Sequence[str | Path], sources: Sequence[Reply], **options: Any
    ) -> list[Grade]:
        """`grade_batch`, to be awaited."""
        return await self._pool.awaited(partial(self.grade_batch, kernels, sources, **options))

    def close(self) -> None:
        """End its processes, as leaving a `with` block does."""
        with self._lock:
            self._closed = True
            if started := self._started.get(os.getpid()):
                for part in started:
                    part.close()

    def __enter__(self) -> Self:
        self._start()  # so that they warm up meanwhile
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Settings, int, int]:
        return self._settings, self._jobs, self._retries

    def __setstate__(self, state: tuple[Settings, int, int]) -> None:
        self._settings, self._jobs, self._retries = state
        self._forget_processes()

    def _forget_processes(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._started: dict[int, tuple[Judges, Scopes]] = {}  # a fork of the caller gets its own

    def _start(self) -> tuple[Judges, Scopes]:
        with self._lock:
            if self._closed:
                raise JudgeError("this judge is closed.")
            if os.getpid() not in self._started:
                judges = judges_for(self._settings)
                self._started[os.getpid()] = judges, Scopes(self._settings)
            return self._started[os.getpid()]

    @property
    def _pool(self) -> Judges:
        return self._start()[0]

    def _assignment(self, kernel: str | Path) -> Assignment:
        judges, scopes = self._start()
        found = judges.assign(scopes.of(kernel))
        if len(found) != 1:
            raise InputError(f"{kernel} stands for {len(found)} kernels. Name one.")
        return found[0]

    def _grade(
        self, kernel: str | Path, code: str, language: str, settings: Settings, fail_fast: bool
    ) -> Grade:
        task = self._assignment(kernel).submission(code, find_language(language))
        record = self._pool.verdict_on(task, settings, fail_fast)
        assert settings.seed is not None
        return Grade(
            verdict=record.verdict.value,
            feedback=feedback(record),
            reward=reward(record),
            passed=record.passed,
            total=record.total,
            speedup=record.speedup,
            seed=settings.seed,
            refused=record.refused,
            unjudged=record.unjudged,
            domain=record.domain,
            labels=tuple(record.labels),
        )


def _lanes(problems: Sequence[object], width: int) -> list[list[int]]:
    """The positions of each problem's samples, split only so far as to keep `width` judges busy."""
    groups: dict[str, list[int]] = {}
    for position, problem in enumerate(problems):
        groups.setdefault(str(problem), []).append(position)
    parts = math.ceil(width / max(1, len(groups)))
    return [group[start::parts] for group in groups.values() for start in range(parts)]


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
