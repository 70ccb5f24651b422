"""Where definitions, their workloads and solutions lie."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kerneljudge.config import read_text
from kerneljudge.core.python_files import read_kernel
from kerneljudge.core.reading import parse_json, typed
from kerneljudge.core.records import Kernel, Source
from kerneljudge.errors import InputError, suggestion
from kerneljudge.formats.flashinfer.calling import ENTRY
from kerneljudge.formats.flashinfer.schema import Build, Solution, read_definition
from kerneljudge.formats.function.solutions import python_solutions

_SOL_DEFINITION, _SOL_WORKLOADS = "definition.json", "workload.jsonl"


@dataclass(frozen=True)
class Entry:
    """One solution of a definition."""

    name: str
    kernel: Kernel
    build: Build | None = None  # None: a built-in, or a Python file whose `run` returns


def definition_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".json" else []
    if (path / "definitions").is_dir():
        return sorted((path / "definitions").rglob("*.json"))
    if "definitions" in path.resolve().parts[-2:]:
        return sorted(path.rglob("*.json"))
    return sorted(path.rglob(_SOL_DEFINITION))


def find_definitions(path: Path) -> tuple[dict[str, Path], list[str]]:
    """By name, and warnings. A faulty file is reported only if its definition is asked for."""
    found: dict[str, Path] = {}
    warnings = []
    files = definition_files(path)
    for file in files:
        if not (name := _key(file, "name") or ""):
            name = file.parent.name if is_sol(file) else file.stem
            if len(files) == 1:
                read_definition(file)  # or its solution would be blamed, for naming another
            warnings.append(f"{file} is not JSON, or has no name. It is listed as {name}.")
        first = found.setdefault(name, file)
        if first != file and first.read_bytes() != file.read_bytes():
            warnings.append(f"{file} is left out: {first} defines {name} too.")
    return found, warnings


def is_sol(definition: Path) -> bool:
    return definition.name == _SOL_DEFINITION


def workload_files(definition: Path, name: str) -> list[Path]:
    if is_sol(definition):
        return [file for file in [definition.with_name(_SOL_WORKLOADS)] if file.is_file()]
    roots = [up.parent for up in definition.resolve().parents if up.name == "definitions"]
    listed = sorted((roots[0] / "workloads").rglob("*.jsonl")) if roots else []
    return [file for file in (*listed, *definition.parent.glob("*.jsonl")) if file.stem == name]


def find_solutions(path: Path, names: Collection[str]) -> tuple[dict[str, list[Entry]], list[str]]:
    """By definition, and warnings. A folder is searched at any depth."""
    found: dict[str, list[Entry]] = {}
    strays = []
    if path.is_dir():
        files = [f for f in sorted(path.rglob("*.json")) if _key(f, "definition") and _is_own(f)]
    else:
        files = [path] if path.suffix.lower() == ".json" else []
    for file in files:
        solution = typed(parse_json(read_text(file), file), Solution, file, "a solution")
        if solution.definition in names:
            found.setdefault(solution.definition, []).append(_entry(solution, file))
            continue
        held = f"is {min(names)}" if len(names) == 1 else "has none of that name"
        hint = "" if len(names) == 1 else suggestion(solution.definition, names)
        why = f"{file}: definition: it solves {solution.definition}, but --problems {held}.{hint}"
        if not path.is_dir():
            raise InputError(why)
        strays.append(why)
    if not files:
        for name, plain in python_solutions(path, names).items():
            found[name] = [Entry(file.stem, read_kernel(file, ENTRY)) for file in plain]
    if not found:
        raise InputError(strays[0] if strays else f"{path}: holds no solution of these problems.")
    return found, [f"{len(strays)} solutions are left out. {strays[0]}"] if strays else []


def _is_own(file: Path) -> bool:
    """Whether it is no trace, which names a definition too."""
    return not _key(file, "solution")


def _key(file: Path, key: str) -> str | None:
    try:
        content = parse_json(read_text(file), file)
    except InputError:
        return None
    value = content.get(key) if isinstance(content, dict) else None
    return value if isinstance(value, str) else None


def _entry(solution: Solution, file: Path) -> Entry:
    texts = {}
    for number, source in enumerate(solution.sources):
        name = PurePosixPath(source.path)
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{file}: sources[{number}].path: {name} leads out of the solution.")
        beside = source.content is None
        texts[str(name)] = read_text(file.parent / name) if beside else source.content or ""
    entry, _, function = solution.spec.entry_point.partition("::")
    entry = str(PurePosixPath(entry))
    if not function:
        raise InputError(f"{file}: spec.entry_point: it must be FILE::FUNCTION.")
    if entry not in texts:
        raise InputError(f"{file}: spec.entry_point: {entry} is not among the sources.")
    kernel = Kernel(source=Source(entry, texts), defines=function)
    return Entry(solution.name, kernel, solution.spec)
