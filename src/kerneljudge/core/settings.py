"""What a run was asked to do. These are `run`'s flags, and they are stored with each run."""

import math
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from kerneljudge.errors import InputError, suggestion

DEFAULT_PENALTY = 0.1
BUILTINS = ("aten", "decomp", "compile")
SUITES = ("opinfo", "stress", "promotion", "models", "trace")
DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"),
    *("complex64", "complex128", "int64", "int32", "int16", "int8", "uint8", "bool"),
)


@dataclass(frozen=True)
class Settings:
    """How to judge.

    Parameters
    ----------
    ops
        The operators in scope, separated by commas: aten.mm.default. Default: those supplied.
    tag_file
        A file that lists the scope, one name a line.
    suite
        Where cases come from: opinfo, stress, promotion, models, or trace for the trace alone.
    trace
        An operator trace, or a folder of them. Its calls are judged, and timing uses its shapes.
    dtype
        One or more of float32, float16, bfloat16, float64, complex64, int32, bool and others.
    device
        cpu, cuda or cuda:N.
    attempt
        Take each kernel's file of this number. Default: the highest.
    precision
        Declare that float32 products use a lower precision inside. The baseline gets it too.
    ulp_limit
        Replace an operator's rule with a hard limit: aten.exp.default=8.
    baseline
        What speed is measured against.
    problems
        A KernelBench problem, or a folder of them. The candidate is then a solution or run folder.
    backward
        Check a problem's gradients too.
    set
        Replace one of a problem's sizes: batch_size=4.
    shrink
        Scale a problem's sizes down until it is small.
    max_memory
        The most that a kernel, or judging a problem, may use, such as 8GiB.
    no_timing
        Judge correctness alone.
    timeout
        Seconds that a task's kernel may take in all.
    seed
        Replay the cases of an earlier run. Default: a fresh seed, which is stored.
    penalty
        The speed that the strict score gives a failed or missing task.
    jobs
        Tasks judged at once. Timing always runs alone. Default: up to one a core.
    threads
        CPU threads for both sides while timing. Default: PyTorch's.
    cache
        Empty the processor's caches before each timed call, or not. Default: cold on a GPU only.
    allow_delegation
        Let a kernel call the operator that it implements, or a solution replay its problem.
    sandbox
        Run kernels under bubblewrap: no network, and no sight of your files or the store.
    cluster
        Judge on the workers of this dask.distributed scheduler: tcp://host:8786.
    """

    ops: tuple[str, ...] = ()
    tag_file: Path | None = None
    suite: tuple[str, ...] = ("opinfo", "stress")
    trace: tuple[Path, ...] = ()
    dtype: tuple[str, ...] = ("float32",)
    device: str = "cpu"
    attempt: int | None = None
    precision: Literal["full", "tf32", "bf16"] = "full"
    ulp_limit: tuple[str, ...] = ()
    baseline: Literal["aten", "compile"] = "aten"
    problems: Path | None = None
    backward: bool = False
    set: tuple[str, ...] = ()
    shrink: bool = False
    max_memory: str | None = None
    no_timing: bool = False
    timeout: float = 300.0
    seed: int | None = None
    penalty: float = DEFAULT_PENALTY
    jobs: int | None = None
    threads: int | None = None
    cache: Literal["cold", "warm"] | None = None
    allow_delegation: bool = False
    sandbox: bool = False
    cluster: str | None = None

    def resolved(self) -> "Settings":
        """Checked, with lists split at commas and a seed drawn."""
        settings = replace(
            self,
            ops=_split("--ops", self.ops),
            suite=_choices("--suite", self.suite, SUITES),
            dtype=_choices("--dtype", self.dtype, DTYPES),
            ulp_limit=_split("--ulp-limit", self.ulp_limit),
            device=self.device.strip().lower(),
            seed=secrets.randbits(32) if self.seed is None else self.seed,
        )
        settings._check()
        return settings

    @property
    def ulp_limits(self) -> dict[str, float]:
        limits = {}
        for item in self.ulp_limit:
            name, _, count = item.partition("=")
            try:
                limits[name.strip()] = limit = float(count)
            except ValueError:
                limit = math.nan
            if not 0 <= limit < math.inf:
                raise InputError(f"--ulp-limit takes OPERATOR=ULPS, not '{item}'.")
        return limits

    def _check(self) -> None:
        check_penalty(self.penalty)
        if not 0 < self.timeout < math.inf:
            raise InputError("--timeout must be a number of seconds above 0.")
        for flag, count in (("--jobs", self.jobs), ("--threads", self.threads)):
            if count is not None and count < 1:
                raise InputError(f"{flag} must be 1 or more.")
        if self.seed is not None and not 0 <= self.seed < 1 << 63:
            raise InputError("--seed must be from 0 to 2^63 - 1.")
        if "trace" in self.suite and not self.trace:
            raise InputError("--suite trace needs --trace FILE.")
        if self.ops and self.tag_file:
            raise InputError("--ops and --tag-file both give the scope. Use one.")


def check_penalty(penalty: float) -> None:
    # Above 1x, a broken kernel would be worth more than the baseline.
    if not 0 < penalty <= 1:
        raise InputError(f"--penalty must be above 0 and at most 1, not {penalty:g}.")


def stored_settings(stored: dict[str, Any]) -> Settings:
    return msgspec.convert(stored, Settings, dec_hook=lambda kind, value: kind(value))


def _split(flag: str, items: tuple[str, ...]) -> tuple[str, ...]:
    parts = tuple(dict.fromkeys(" ".join(items).replace(",", " ").replace(";", " ").split()))
    if items and not parts:
        raise InputError(f"{flag} is empty.")
    return parts


def _choices(flag: str, items: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    parts = _split(flag, tuple(item.lower().replace("torch.", "") for item in items or ("",)))
    for part in parts:
        if part not in known:
            hint = suggestion(part, known) or f" It takes {', '.join(known)}."
            raise InputError(f"{flag}: unknown '{part}'.{hint}")
    return parts
