"""The one place that knows asv_runner, its private parts included."""

import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib import metadata
from importlib.machinery import ModuleSpec
from numbers import Number, Real
from pathlib import Path
from types import ModuleType
from typing import Any

from kerneljudge.bench.protocol import Address, Benchmark, Cell, Kind
from kerneljudge.bench.strategy import checked
from kerneljudge.bench.worker.parameters import describe_parameter

_KINDS: dict[str, Kind] = {
    "TimeBenchmark": "time",
    "TimerawBenchmark": "timeraw",
    "MemBenchmark": "mem",
    "PeakMemBenchmark": "peakmem",
}
_STAND_IN = "kerneljudge_suite"
# The attributes that asv reads, and no others: a suite may mean anything by `max_time`.
_AFTER_SETUP = ("number", "repeat", "min_run_count", "sample_time", "warmup_time")
_OF_TIMINGS = (*_AFTER_SETUP, "rounds", "processes", "setup_per")


class Skipped(Exception):
    """The benchmark declined this cell."""


def import_runner(kind: Kind | None) -> None:
    """Import asv_runner with what one kind of benchmark needs, or all kinds.

    It would load Pympler, and so NumPy, and search every installed package for plug-ins, which
    takes longer than the timing itself.
    """
    with ExitStack() as undo:
        if kind not in (None, "mem"):
            sys.modules["pympler"] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, "pympler")
        if kind not in (None, "track"):
            undo.callback(setattr, metadata, "distributions", metadata.distributions)
            metadata.distributions = lambda **_: ()
        importlib.import_module("asv_runner.discovery")


def is_skip(error: BaseException) -> bool:
    from asv_runner.benchmarks.mark import SkipNotImplemented

    return isinstance(error, Skipped | SkipNotImplemented)


class Suite:
    """A folder of benchmarks, imported as a package whether or not it is one."""

    def __init__(self, root: Path) -> None:
        init, name = root / "__init__.py", root.name
        usable = name.isidentifier() and name not in (*sys.modules, *sys.stdlib_module_names)
        spec: ModuleSpec | None
        if init.is_file():
            self._package = name if usable else _STAND_IN
            spec = importlib.util.spec_from_file_location(self._package, init)
        else:  # loose files, which import each other by name; the folder's name may be a library's
            self._package = name if usable and name == "benchmarks" else _STAND_IN
            spec = ModuleSpec(self._package, None, is_package=True)
            spec.submodule_search_locations = [str(root)]
            sys.path.append(str(root))
        assert spec is not None
        sys.modules[self._package] = package = importlib.util.module_from_spec(spec)
        if init.is_file() and spec.loader:
            spec.loader.exec_module(package)

    def module(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self._package}.{name}".rstrip("."))

    def addresses(self, name: str) -> Iterator[Address]:
        """Every function of a module that could be a benchmark, by asv's rules."""
        for key, member in list(vars(self.module(name)).items()):
            if key.startswith("_"):
                continue
            if inspect.isclass(member) and not inspect.isabstract(member):
                for method, value in inspect.getmembers(member):
                    if inspect.isfunction(value) or inspect.ismethod(value):
                        yield Address(name, key, method)
            elif inspect.isfunction(member):
                yield Address(name, None, key)

    def load(self, address: Address) -> Any:
        """asv's object for the function, on a new instance; None if it is no benchmark."""
        from asv_runner.discovery import _get_benchmark

        module = self.module(address.module)
        owner = getattr(module, address.owner) if address.owner else None
        function = getattr(module if owner is None else owner, address.function)
        return _get_benchmark(address.function, module, owner, function)

    def describe(self, address: Address) -> Benchmark | None:
        if (found := self.load(address)) is None:
            return None
        names, values = found.param_names, found._params
        # asv lets two parameters share a name, and a result's `params` cannot.
        names = [
            name if names.index(name) == at else f"{name}{at + 1}" for at, name in enumerate(names)
        ]
        cache_timeout = found.setup_cache_timeout
        kind = _KINDS.get(type(found).__name__, "track")
        read = ("timeout", *_OF_TIMINGS) if kind in ("time", "timeraw") else ("timeout",)
        return Benchmark(
            name=str(found.name),
            kind=kind,
            unit=str(found.unit),
            address=address,
            parameters=list(map(describe_parameter, names, values, found.params)),
            attributes=_attributes(found, read),
            source=hashlib.sha256(f"{found.code}\n{found.version}".encode()).hexdigest(),
            pretty_name=None if found.pretty_name is None else str(found.pretty_name),
            cache_key=found.setup_cache_key,
            cache_timeout=None if cache_timeout is None else float(cache_timeout),
        )

    def make_cache(self, benchmark: Benchmark) -> object:
        try:
            return self.load(benchmark.address).do_setup_cache()
        except NotImplementedError as error:
            raise Skipped(str(error)) from None


def _attribute(found: Any, name: str) -> Any:
    values = (getattr(source, name, None) for source in found._attr_sources)
    return next((value for value in values if value is not None), None)


def _attributes(found: Any, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: _attribute(found, name) for name in names}
    if isinstance(warmup := values.get("warmup_time"), Real) and warmup < 0:
        del values["warmup_time"]  # asv's way to ask for the default
    # `from itertools import repeat` sets no strategy.
    given = {key: value for key, value in values.items() if not (value is None or callable(value))}
    return checked(given, "the attribute '{}'")


class Variant:
    """One cell of a benchmark, on an instance of its own."""

    def __init__(self, suite: Suite, benchmark: Benchmark, cell: Cell, cache: object) -> None:
        self._found = found = suite.load(benchmark.address)
        params = []
        for axis, index in enumerate(cell):
            # Parameters that come from a set are in another order in each process.
            spelled, here = benchmark.parameters[axis].reprs[index], found.params[axis]
            params.append(found._params[axis][here.index(spelled) if spelled in here else index])
        found._current_params = tuple(params)
        found.set_cache(cache)
        self.benchmark, self._arguments = benchmark, found._build_params()
        self.function: Callable[..., object] = found.func
        self.call = partial(found.func, *self._arguments)
        self.has_hooks = bool(found._setups or found._teardowns)
        instance = found._attr_sources[1] if benchmark.address.owner else None
        self._state: dict[str, object] = getattr(instance, "__dict__", {})
        self._initial = dict(self._state)
        self._made: set[str] = set()  # by some set-up
        self._remade: set[str] = set()  # by a later one again, so nothing relies on their staying

    def setup(self) -> None:
        """Run the module's, the class's and the function's set-up, in that order."""
        if self._found._current_params in self._found._skip_tuples:
            raise Skipped("listed in skip_params")
        before = dict(self._state)
        try:
            for setup in self._found._setups:
                setup(*self._arguments)
        except NotImplementedError as error:
            with suppress(Exception):  # asv tears down here too, though little may be set up
                self.teardown()
            raise Skipped(str(error)) from None
        for name, value in self._state.items():
            if isinstance(value, Number):  # a count of set-ups, say
                self._made.discard(name)
            elif value is not before.get(name) and self._initial.get(name) is None:
                (self._made if before.get(name) is None else self._remade).add(name)

    def teardown(self) -> None:
        for teardown in self._found._teardowns:
            teardown(*self._arguments)

    def release(self, *, everything: bool) -> None:
        """Drop what set-up makes anew each time, or else all that it put on the instance."""
        for name in self._made & self._state.keys():
            if everything or name in self._remade:
                if name in self._initial:
                    self._state[name] = None
                else:
                    del self._state[name]

    def attributes(self) -> dict[str, Any]:
        """The strategy's attributes as they stand, since a set-up may assign them."""
        read = _AFTER_SETUP if self.benchmark.is_timed else ()
        return self.benchmark.attributes | _attributes(self._found, read)

    def timer(self) -> Callable[[], float] | None:
        timer = _attribute(self._found, "timer")
        return timer if callable(timer) else None

    def time_raw(self, number: int) -> float:
        return float(self._found._get_timer(*self._arguments).timeit(number))

    def value(self) -> object:
        """What a `mem_` or `track_` benchmark measures."""
        return self._found.run(*self._arguments)


def module_names(folder: Path, prefix: str = "") -> Iterator[str]:
    """The modules under a folder, without importing any."""
    for module in pkgutil.iter_modules([str(folder)]):
        yield prefix + module.name
        if module.ispkg:
            yield from module_names(folder / module.name, f"{prefix}{module.name}.")


def peak_memory() -> int:
    """The most resident memory that this process has had, in bytes."""
    # On Linux, getrusage starts from the peak of the process that started this one.
    with suppress(FileNotFoundError):
        for line in Path("/proc/self/status").read_text(encoding="utf-8").splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return quick_peak_memory()


def quick_peak_memory() -> int:
    from asv_runner.benchmarks._maxrss import get_maxrss

    return int(get_maxrss())
