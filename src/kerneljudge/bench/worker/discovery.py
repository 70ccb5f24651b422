"""What a suite holds, and which code it imports."""

import platform
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from kerneljudge.bench.protocol import Benchmark, Discovery, Imported, Job
from kerneljudge.bench.worker import adapter
from kerneljudge.bench.worker.cells import failure
from kerneljudge.timing.context import ContextReader, loaded_files

_LIBRARIES = ("numpy", "scipy", "torch", "triton", "jax", "numba", "pandas")


def discover(job: Job, modules: list[str] | None, beat: Callable[[], None]) -> Discovery:
    """Find the benchmarks of those modules, or else of all."""
    root, problems = Path(job.root), []

    @contextmanager
    def loading(what: str) -> Iterator[None]:
        beat()
        try:
            yield
        except BaseException as error:  # noqa: BLE001 - users' code, which may even call exit()
            problems.append(f"{what} did not load: {_located(error, root)}")

    read_context = ContextReader()
    context = read_context()
    found: dict[str, Benchmark] = {}
    with loading(str(root / "__init__.py")):
        suite = adapter.Suite(root)
        if modules is None:
            modules = ["", *adapter.module_names(root)]
        for module in modules:
            print(f"Loading {module or root.name}", file=sys.stderr, flush=True)  # for a crash
            with loading(module or root.name):
                for address in suite.addresses(module):
                    with loading(".".join(filter(None, address))):
                        if benchmark := suite.describe(address):
                            found[benchmark.name] = benchmark
    versions = {"python": platform.python_version()}
    versions |= {name: version for name in _LIBRARIES if (version := _installed_version(name))}
    context = read_context() | context  # with the thread pools of what the suite has loaded
    benchmarks = [found[name] for name in sorted(found)]
    return Discovery(
        benchmarks, problems, versions, context, imported(job.packages), loaded_files()
    )


def imported(packages: Iterable[str]) -> dict[str, Imported]:
    """Where those of the packages that are loaded came from."""
    found = {}
    for name in packages:
        space = getattr(sys.modules.get(name), "__dict__", {})
        if isinstance(file := space.get("__file__"), str):
            path, declared = Path(file).resolve(), space.get("__version__")
            # A subclass of str would not unpickle without its package.
            version = str(declared) if isinstance(declared, str) else _installed_version(name)
            found[name] = Imported(str(path.parent if path.stem == "__init__" else path), version)
    return found


def _installed_version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _located(error: BaseException, root: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    inside = [frame for frame in frames if Path(frame.filename).is_relative_to(root)]
    where = f" ({inside[-1].filename}:{inside[-1].lineno})" if inside else ""
    return f"{failure(error).reason}{where}"
