"""What a run was asked to do: `run`'s flags, in groups that other commands share.

They are stored with each run by name, so a new one needs a default.
"""

import math
import secrets
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from kerneljudge.core.assumptions import parse_assumptions
from kerneljudge.core.memory import parse_size
from kerneljudge.errors import InputError, suggestion

DEFAULT_PENALTY = 0.1
SUITES = ("opinfo", "stress", "promotion", "models", "trace")
DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "float8_e4m3fn", "float8_e5m2"),
    *("complex64", "complex128", "int64", "int32", "int16", "int8", "uint8", "bool"),
)


@dataclass(frozen=True, kw_only=True)
class Suites:
    """Which operators, and their cases.

    Parameters
    ----------
    ops
        The operators or problems in scope, separated by commas: aten.mm.default. Default: all.
    suite
        Where cases come from: opinfo, stress, promotion, models, or trace for the trace alone.
    trace
        An operator trace, or a folder of them. Its calls are judged, and timing uses its shapes.
    """

    ops: tuple[str, ...] = ()
    suite: tuple[str, ...] = ("opinfo", "stress")
    trace: tuple[Path, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """How large a problem is.

    Parameters
    ----------
    set
        Replace one of a problem's sizes: batch_size=4.
    shrink
        Scale a problem's sizes down until it is small.
    """

    set: tuple[str, ...] = ()
    shrink: bool = False


@dataclass(frozen=True, kw_only=True)
class Judging:
    """How a kernel is run, and what it may do.

    Parameters
    ----------
    device
        cpu, cuda or cuda:N. Without it, `run` takes a GPU for code that names CUDA.
    target
        The GPU that code is compiled for when it is emulated on a CPU.
    timeout
        Seconds that a task's kernel may take in all.
    allow_delegation
        Let a kernel call the operator that it implements, or a solution replay its problem.
    assume
        What the kernel requires of its inputs, such as finite, dense-rows, contiguous or
        sizes. It is then not tried on others, and its result says so.
    slack
        How many times the reference's float32 noise another algorithm may have. Default: 8.
    thorough
        Search four times as long, and try offsets past 2^31.
    no_refusals
        A kernel must take every input that the problem allows, as in Judge and solve.
    """

    device: str = "cpu"
    target: Literal["sm_80", "sm_90", "sm_100", "gfx942"] = "sm_90"
    timeout: float = 300.0
    allow_delegation: bool = False
    assume: tuple[str, ...] = ()
    slack: float | None = None
    thorough: bool = False
    no_refusals: bool = False


@dataclass(frozen=True, kw_only=True)
class Timing:
    """How speed is measured.

    Parameters
    ----------
    no_timing
        Judge correctness alone.
    baseline
        What speed is measured against.
    threads
        CPU threads for both sides while timing. Default: PyTorch's.
    processes
        Fresh processes that a speedup comes from. Default: 6; 3 to 16 by cost and by doubt.
    allow_disturbed
        Keep and label a timing that a busy machine disturbed. By default it is withheld.
    limits
        A TOML file of the machine's bandwidth and peak rates. Default: measured once.
    """

    no_timing: bool = False
    baseline: Literal["aten", "compile"] = "aten"
    threads: int | None = None
    processes: int | None = None
    allow_disturbed: bool = False
    limits: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What a kernel can reach.

    Parameters
    ----------
    sandbox
        Demand bubblewrap for every kernel. By default those with a file of their own are confined,
        by bubblewrap or else Landlock: no network, and no access to your files or the store.
    no_sandbox
        Run kernels with all your rights.
    allow_read
        A file or folder that confined kernels may read.
    max_memory
        The most that a kernel, or judging a problem, may use, such as 8GiB.
    """

    sandbox: bool = False
    no_sandbox: bool = False
    allow_read: tuple[Path, ...] = ()
    max_memory: str | None = None


@dataclass(frozen=True, kw_only=True)
class Execution:
    """Where tasks are judged, and on which draw of cases.

    Parameters
    ----------
    seed
        Replay the cases of an earlier run. Default: a fresh seed, which is stored.
    jobs
        Tasks judged at once. Timing always runs alone. Default: up to one a core.
    cluster
        Judge on the workers of this dask.distributed scheduler: tcp://host:8786.
    """

    seed: int | None = None
    jobs: int | None = None
    cluster: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings(Execution, Confinement, Timing, Judging, Sizes, Suites):
    """How to judge.

    Parameters
    ----------
    problems
        A problem, or a folder of them. The candidate is then a solution, or a folder of those.
    against
        An earlier version of the candidate, to time it against in place of the reference.
    tag_file
        A file that lists the scope, one name a line.
    dtype
        One or more of float32, float16, bfloat16, float64, complex64, int32, bool and others.
    attempt
        Take each kernel's file of this number. Default: the highest.
    precision
        Declare a lower precision inside: of float32 products, which the baseline gets too (tf32,
        bf16), of partial sums (split-k), or of elementary functions near their zeros (fast-math).
    ulp_limit
        Replace an operator's rule with a hard limit: aten.exp.default=8.
    backward
        Check a problem's gradients too.
    penalty
        The speed that the strict score gives a failed or missing task.
    cache
        Empty the processor's caches before each timed call, or not. Default: cold on a GPU only.
    """

    problems: Path | None = None
    against: str | None = None
    tag_file: Path | None = None
    dtype: tuple[str, ...] = ("float32",)
    attempt: int | None = None
    precision: Literal["full", "fast-math", "split-k", "tf32", "bf16"] = "full"
    ulp_limit: tuple[str, ...] = ()
    backward: bool = False
    penalty: float = DEFAULT_PENALTY
    cache: Literal["cold", "warm"] | None = None

    @classmethod
    def sharing(cls, flags: object, **own: Any) -> "Settings":
        """With the values of every group that another command's `flags` are made of."""
        groups = [group for group in cls.__bases__ if isinstance(flags, group)]
        shared = {f.name: getattr(flags, f.name) for group in groups for f in fields(group)}
        return cls(**shared | own)

    def resolved(self) -> "Settings":
        """Checked, with lists split at commas and a seed drawn."""
        settings = replace(
            self,
            ops=_split("--ops", self.ops),
            suite=_choices("--suite", self.suite, SUITES),
            dtype=_choices("--dtype", self.dtype, DTYPES),
            ulp_limit=_split("--ulp-limit", self.ulp_limit),
            assume=parse_assumptions(self.assume),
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

    def refuse(self, *names: str, why: str) -> None:
        """A flag that would be ignored is refused."""
        for name in names:
            if getattr(self, name) != getattr(Settings, name):
                raise InputError(f"{flag_of(name)} {why}.")

    def _check(self) -> None:
        check_penalty(self.penalty)
        if not 0 < self.timeout < math.inf:
            raise InputError("--timeout must be a number of seconds above 0.")
        counts = {"--jobs": self.jobs, "--threads": self.threads, "--processes": self.processes}
        for flag, count in counts.items():
            if count is not None and count < 1:
                raise InputError(f"{flag} must be 1 or more.")
        if self.seed is not None and not 0 <= self.seed < 1 << 63:
            raise InputError("--seed must be from 0 to 2^63 - 1.")
        if self.slack is not None and not 1 <= self.slack < math.inf:
            raise InputError("--slack must be a number, 1 or more.")
        if self.max_memory is not None:
            parse_size(self.max_memory)
        if self.sandbox and self.no_sandbox:
            raise InputError("--sandbox and --no-sandbox contradict each other. Use one.")
        if self.against:
            self.refuse("baseline", why="contradicts --against")
        if "trace" in self.suite and not self.trace:
            raise InputError("--suite trace needs --trace FILE.")
        if self.ops and self.tag_file:
            raise InputError("--ops and --tag-file both give the scope. Use one.")


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def check_penalty(penalty: float) -> None:
    # Above 1x, a broken kernel would be worth more than the baseline.
    if not 0 < penalty <= 1:
        raise InputError(f"--penalty must be above 0 and at most 1, not {penalty:g}.")


def stored_settings(stored: dict[str, Any]) -> Settings:
    return msgspec.convert(stored, Settings, dec_hook=lambda kind, value: kind(value))


def split_list(items: tuple[str, ...]) -> list[str]:
    """A flag's values, however many times it was given and whatever stands between them."""
    return " ".join(items).replace(",", " ").replace(";", " ").split()


def _split(flag: str, items: tuple[str, ...]) -> tuple[str, ...]:
    parts = tuple(dict.fromkeys(split_list(items)))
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
