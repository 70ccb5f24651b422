"""The flags of `bench`, and what they come to once the project's settings fill the gaps."""

import math
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kerneljudge.bench.strategy import ALIASES, SETTINGS, Layers, checked
from kerneljudge.bench.suite import SuitePath, locate
from kerneljudge.config import DEFAULT_STORE, project_file, project_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.bench_records import Quantity, SetupPer

Build = Literal["auto", "always", "never"]
MEASURES: tuple[Quantity, ...] = ("wall_time", "cpu_time", "peak_memory")
_PROJECT_KEYS = (*SETTINGS, *ALIASES, "measure", "python", "env", "threshold")


@dataclass(frozen=True, kw_only=True)
class Options:
    param: list[str] = field(default_factory=list)
    """Keep the cells with NAME=VALUE, or NAME=VALUE,VALUE. Repeatable."""
    measure: str | None = None
    """Any of wall_time, cpu_time and peak_memory, with commas. By default wall_time."""
    versus: str | None = None
    """Compare in pairs: with the cell that has NAME=VALUE, or with the benchmark of that name."""
    against: str | None = None
    """Report the change from a git commit, or from another interpreter or environment."""
    build: Build = "auto"
    """Whether --against builds both trees. By default where the project needs it."""
    threshold: str | None = None
    """The least change that counts as a regression, as 5% or 0.05. By default 1%."""
    python: str | None = None
    """The interpreter or environment folder to run in. By default this one."""
    env: list[str] = field(default_factory=list)
    """Set NAME=VALUE for the benchmarks. Repeatable."""
    profile: bool = False
    """Show where each cell's time goes, from a separate pass."""
    save_baseline: str | None = None
    """Keep the results under this name."""
    baseline: str | None = None
    """Report the change since this saved baseline."""
    number: int | None = None
    """Calls a sample."""
    repeat: int | None = None
    """Samples a process."""
    processes: int | None = None
    """Fresh processes for each benchmark (asv's rounds)."""
    warmup_time: float | None = None
    """Seconds of warm-up, a cell and process."""
    sample_time: float | None = None
    """Seconds that a sample should fill."""
    max_time: float | None = None
    """Seconds of sampling a cell, shared among its processes."""
    timeout: float | None = None
    """Seconds that one sample may take, with its set-up."""
    setup_per: SetupPer | None = None
    """Run set-up before every call, or once a sample."""
    store: Path = DEFAULT_STORE
    """The results database."""


@dataclass(frozen=True)
class Settings:
    """A run's resolved settings, as stored with it."""

    suite: SuitePath
    patterns: list[str]
    params: list[tuple[str, str]]
    measure: list[Quantity]
    versus: tuple[str, str] | None
    python: str
    env: dict[str, str]
    profile: bool
    save_baseline: str | None
    baseline: str | None
    layers: Layers
    store: Path
    versus_benchmark: str | None = None
    against: str | None = None
    build: Build = "auto"
    threshold: float | None = None

    @property
    def uses_baseline(self) -> bool:
        return self.baseline is not None or self.save_baseline is not None


def resolve(path: Path, patterns: list[str], options: Options) -> Settings:
    suite = locate(path)
    project, where = _project()
    flags: dict[str, Any] = {}
    for name in SETTINGS:
        if (value := getattr(options, name, None)) is not None:
            flags |= checked({name: value}, "--" + name.replace("_", "-"))
    strategy = {key: value for key, value in project.items() if key in (*SETTINGS, *ALIASES)}
    variables = project.get("env", {})
    if not isinstance(variables, dict):
        raise InputError(f"{where} env must be a table of names and values.")
    env = [f"{name}={value}" for name, value in variables.items()] + options.env
    by_name = options.versus is not None and "=" not in options.versus
    settings = Settings(
        suite=suite,
        patterns=patterns,
        params=[_assignment("--param", text) for text in options.param],
        measure=measures(options),
        versus=_assignment("--versus", options.versus) if options.versus and not by_name else None,
        versus_benchmark=options.versus if by_name else None,
        against=options.against,
        build=options.build,
        threshold=threshold(options),
        python=_interpreter(options.python, project.get("python")),
        env=dict(_assignment("--env", text) for text in env),
        profile=options.profile,
        save_baseline=options.save_baseline,
        baseline=options.baseline,
        layers=Layers(flags, suite.settings | checked(strategy, f"{where} {{}}")),
        store=options.store,
    )
    if "" in (settings.against, settings.versus_benchmark):
        raise InputError("--against and --versus need a name.")
    if settings.against and (settings.baseline or by_name):
        other = "--baseline" if settings.baseline else "--versus BENCHMARK"
        raise InputError(f"--against and {other} each choose what to compare with. Pass one.")
    if (settings.against or by_name) and options.processes == 1:
        raise InputError("A comparison needs --processes 2 or more, to see how processes differ.")
    if settings.uses_baseline and options.processes == 1:
        raise InputError("A baseline needs --processes 2 or more, to see how processes differ.")
    return settings


def measures(options: Options) -> list[Quantity]:
    project, where = _project()
    if options.measure is None:
        return _measures(project.get("measure", MEASURES[0]), where)
    return _measures(options.measure, "--measure:")


def threshold(options: Options) -> float | None:
    """Read the threshold as a fraction. A bare number from 1 up is a percentage."""
    project, where = _project()
    given = project.get("threshold") if options.threshold is None else options.threshold
    if given is None:
        return None
    where = f"{where} threshold" if options.threshold is None else "--threshold"
    text = str(given).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{where} takes a change such as 5% or 0.05, not {text!r}.")
    if text.endswith("%"):
        return number / 100
    if 1 < number < 2:  # asv would read it as a factor
        raise InputError(f"{where} {text} could mean {text}% or {number - 1:.0%}. Write the %.")
    return number if number < 1 else number / 100


def _project() -> tuple[dict[str, Any], str]:
    where = f"{project_file()} [tool.kerneljudge.bench]:"
    table = {key.replace("-", "_"): value for key, value in project_settings("bench").items()}
    for key in table:
        if key not in _PROJECT_KEYS:
            raise InputError(f"{where} unknown setting '{key}'.{suggestion(key, _PROJECT_KEYS)}")
    return table, where


def _assignment(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return name.strip(), value


def _measures(given: object, where: str) -> list[Quantity]:
    words = given if isinstance(given, list) else str(given).split(",")
    names = [str(word).strip().lower().replace("-", "_") for word in words]
    names = [name for name in names if name] or [""]
    for name in names:
        if name not in MEASURES:
            raise InputError(f"{where} cannot measure '{name}'. Choose from {', '.join(MEASURES)}.")
    return [quantity for quantity in MEASURES if quantity in names]


def _interpreter(flag: str | None, configured: object) -> str:
    name = configured if flag is None else flag
    if name in (None, "same"):  # as asv spells it
        return sys.executable
    file = project_file()
    if found := find_interpreter(str(name), file.parent if flag is None and file else Path.cwd()):
        return found
    raise InputError(f"{name}: no such interpreter or environment.")


def find_interpreter(name: str, folder: Path) -> str | None:
    """Find the Python that `name` means: a path or environment from `folder`, or a command."""
    name = os.path.expanduser(name)  # noqa: PTH111 - keeps ./
    path = folder / name
    for place in (path / "bin/python", path, name):
        if found := shutil.which(place):
            return str(Path(found).absolute())  # following its link would leave the environment
    return None
