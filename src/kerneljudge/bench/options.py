"""The flags of `bench`, and what they come to once the project's settings fill the gaps."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kerneljudge.bench.strategy import ALIASES, SETTINGS, Layers, checked
from kerneljudge.bench.suite import SuitePath, locate
from kerneljudge.config import DEFAULT_STORE, project_file, project_settings
from kerneljudge.errors import InputError, suggestion
from kerneljudge.store.bench_records import Quantity, SetupPer

MEASURES: tuple[Quantity, ...] = ("wall_time", "cpu_time", "peak_memory")
_PROJECT_KEYS = (*SETTINGS, *ALIASES, "measure", "python", "env")


@dataclass(frozen=True, kw_only=True)
class Options:
    param: list[str] = field(default_factory=list)
    """Keep the cells with NAME=VALUE, or NAME=VALUE,VALUE. Repeatable."""
    measure: str | None = None
    """Any of wall_time, cpu_time and peak_memory, with commas. By default wall_time."""
    versus: str | None = None
    """NAME=VALUE: compare the cells along that parameter with this one, in pairs."""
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
    measure = project.get("measure", MEASURES[0]) if options.measure is None else options.measure
    settings = Settings(
        suite=suite,
        patterns=patterns,
        params=[_assignment("--param", text) for text in options.param],
        measure=_measures(measure, where if options.measure is None else "--measure:"),
        versus=None if options.versus is None else _assignment("--versus", options.versus),
        python=_interpreter(options.python, project.get("python")),
        env=dict(_assignment("--env", text) for text in env),
        profile=options.profile,
        save_baseline=options.save_baseline,
        baseline=options.baseline,
        layers=Layers(flags, suite.settings | checked(strategy, f"{where} {{}}")),
        store=options.store,
    )
    if "" in (settings.baseline, settings.save_baseline):
        raise InputError("A baseline needs a name.")
    if settings.uses_baseline and options.processes == 1:
        raise InputError("A baseline needs --processes 2 or more, to see how processes differ.")
    return settings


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
    if flag is None and configured is None:
        return sys.executable
    name = os.path.expanduser(str(configured) if flag is None else flag)  # noqa: PTH111 - keeps ./
    if name == "same":  # as asv spells it
        return sys.executable
    file = project_file()
    path = (file.parent if flag is None and file else Path.cwd()) / name
    places = [path / "bin/python", path / "Scripts/python.exe", path / "python.exe", path]
    for place in (*map(str, places), name):
        if found := shutil.which(place):
            return str(Path(found).absolute())  # following its link would leave the environment
    raise InputError(f"{name}: no such interpreter or environment.")
